"""Reads and writes tar, zip and conda archives as streams, and refuses unsafe ones."""
