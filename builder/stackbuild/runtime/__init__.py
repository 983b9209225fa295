"""Run a command inside an image."""
