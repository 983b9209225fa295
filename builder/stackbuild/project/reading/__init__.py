"""Reads a project's requirements.txt, environment.yml or pyproject.toml."""
