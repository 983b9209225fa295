"""Pushes images to an OCI registry, and pulls them from one."""
