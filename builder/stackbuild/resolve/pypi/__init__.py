"""Chooses wheels, from indexes, git and local folders."""
