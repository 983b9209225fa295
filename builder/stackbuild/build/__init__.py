"""Turns a lock into an image."""
