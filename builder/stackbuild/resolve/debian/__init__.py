"""Chooses Debian's packages."""
