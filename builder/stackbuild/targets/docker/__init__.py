"""Renders, builds, loads and runs stacks with Docker."""
