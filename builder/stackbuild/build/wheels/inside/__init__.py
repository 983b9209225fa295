"""Holds the script that runs inside a build, on Python 3.6 and later."""
