"""Examines an existing Python environment without changing it."""
