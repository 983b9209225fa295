"""Holds one package for each place that an image can go."""
