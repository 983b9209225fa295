"""Turns a stack into a lock, by choosing every Debian, conda and PyPI file."""
