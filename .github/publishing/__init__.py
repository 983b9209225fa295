"""Implements the workflows' steps. It needs the stackbuild from the same commit."""
