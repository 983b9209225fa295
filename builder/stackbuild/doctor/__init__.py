"""Finds what is wrong with a machine, a Python environment or a log, and how to fix it."""
