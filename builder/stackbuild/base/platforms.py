"""Describes what this machine can run."""

import platform
import sys

HOST_RUNS_STACKS = sys.platform == "linux" and platform.machine() == "x86_64"
"""True if a stack's programs can run here directly, without Docker or WSL."""
