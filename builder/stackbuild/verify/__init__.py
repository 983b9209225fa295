"""Checks that a stack works, by auditing its binaries and by running a smoke test."""
