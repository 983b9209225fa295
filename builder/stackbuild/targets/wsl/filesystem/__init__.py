"""Makes a distro's file system from an image: `distro` a whole one, and `update` a change."""
