"""Builds wheels from source packages, away from the user's files, variables and network."""
