"""Holds scripts that run inside a stack, on Python 3.6 and later."""
