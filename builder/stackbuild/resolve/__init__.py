"""Turns a stack into a lock by choosing every file. `resolver.relock` is the entry point."""
