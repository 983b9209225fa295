"""Describes what this machine can run."""

import platform
import sys
from contextlib import suppress
from pathlib import Path

HOST_RUNS_STACKS = sys.platform == "linux" and platform.machine() == "x86_64"
"""True if a stack's programs can run here directly, without Docker or WSL."""


def memory_limit(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int | None:
    """Returns the bytes that this process's control groups allow, as under Slurm or Docker."""
    limits = []
    for line in own.read_text("utf-8").splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        # Version 2 has no controllers' names, and version 1 a tree for each controller.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # There is no such file, or it says `max`.
                limits.append(
                    int((cgroups / controllers / folder.relative_to("/") / name).read_bytes())
                )
    return min(limits, default=None)
