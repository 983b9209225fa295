"""Holds scripts that run inside a distro, on Python 3.6 and later."""
