"""Defines the records that the stages pass to each other, and their JSON."""
