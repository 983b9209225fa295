"""Makes the layers that hold Debian packages, conda packages and wheels."""
