"""Provides what every package needs: errors, settings, safe writes, progress and threads."""
