"""Chooses conda-forge's packages."""
