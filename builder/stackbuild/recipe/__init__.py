"""Reads, validates and writes recipes, and finds them in the catalogue."""
