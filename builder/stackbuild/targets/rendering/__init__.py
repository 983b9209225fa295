"""Holds what the Dockerfile and the setup scripts share."""
