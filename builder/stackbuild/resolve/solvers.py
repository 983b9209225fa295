"""Locks the small system in which source packages are built: Debian's base and a Python."""

from collections.abc import Callable, Sequence
from functools import cache

from stackbuild.model.lock import Lock
from stackbuild.resolve.conda.solver import CondaSolver
from stackbuild.resolve.debian.solver import DebianFiles
from stackbuild.resolve.wheel_builder import BuildSystem, GetSystem


def build_systems(
    python: str,
    debian: Callable[[tuple[str, ...]], DebianFiles],
    conda: Callable[[], CondaSolver],
    keep: Sequence[Lock] = (),
) -> GetSystem:
    """Returns a function that locks such a system. No package list is read until it is called."""

    @cache
    def system(packages: tuple[str, ...]) -> BuildSystem:
        kept = [file for lock in keep for file in lock.conda]
        interpreter = conda().stack([f"python {python}.*"], cuda=None, limits=(), keep=kept)
        sandbox = conda().tool("bubblewrap", [file for lock in keep for file in lock.sandbox])
        files = debian(packages)
        extra = files.extra if packages else ()
        return BuildSystem(python, files.base, interpreter, sandbox, files.snapshot, extra)

    return lambda packages: system(tuple(packages))
