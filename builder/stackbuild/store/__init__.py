"""Keeps images and their unpacked files on disk, and frees their space."""
