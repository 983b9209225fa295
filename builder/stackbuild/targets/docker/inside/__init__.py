"""Holds the script that runs inside a container, on Python 3.6 and later."""
