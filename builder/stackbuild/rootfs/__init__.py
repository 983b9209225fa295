"""Merges an image's layers into one file tree, as a folder or as a tar."""
