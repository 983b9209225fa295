"""Writes an image to a tar file, and reads one back."""
