"""Builds wheels from source packages, isolated from the host."""
