"""Makes a distro's file system, or an update to it, from an image."""
