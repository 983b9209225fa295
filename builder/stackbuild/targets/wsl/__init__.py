"""Exports, installs, updates and runs stacks as WSL 2 distros."""
