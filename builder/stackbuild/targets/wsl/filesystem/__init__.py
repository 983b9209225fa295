"""Makes a distro's file system from an image."""
