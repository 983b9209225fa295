"""Reads binaries without running them, to find missing libraries and supported GPUs."""
