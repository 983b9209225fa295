"""Prove that a stack works."""
