"""Defines the interface between the wheel solver and the builder of source packages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Protocol

from stackbuild.base.errors import InputError
from stackbuild.model.lock import LockedFile


@dataclass(frozen=True)
class BuildSystem:
    """The locked files of the system that a source package is built in."""

    python: str
    """The minor version, such as `3.8`."""
    base: tuple[LockedFile, ...]
    conda: tuple[LockedFile, ...]
    """Python and its dependencies."""
    sandbox: tuple[LockedFile, ...]
    """bubblewrap and its libraries."""
    debian_snapshot: str
    debian: tuple[LockedFile, ...] = ()
    """The Debian packages that the builder asked for, with their dependencies."""


GetSystem = Callable[[tuple[str, ...]], BuildSystem]
"""Returns a build system that also has the named Debian packages, such as `git`."""

GetWheels = Callable[[Sequence[str], str, date | None], Sequence[Path]]
"""Returns the wheel files for some requirements, with their dependencies, under their real names.

It takes the requirements, Python's minor version, and the last upload day that counts (None for
no limit). If no versions fit, it raises an error with the code `conflict`.
"""


class WheelBuilder(Protocol):
    def build(
        self,
        source: Path,
        name: str,
        into: Path,
        *,
        system: GetSystem,
        python: str,
        get_wheels: GetWheels,
        day: date | None,
        subdirectory: str = "",
    ) -> Path:
        """Builds a wheel in the folder `into` and returns it, or raises BuildFailedError.

        `source` is a checked sdist, or a disposable copy of a project or of a whole git checkout,
        with the project in its `subdirectory`. Build tools released by `day` are tried first.
        """


class BuildFailedError(InputError):
    """A source package did not build into a pure-Python wheel."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            "needs-compiler",
            f"{name} has no wheel for this stack, and cannot be built as pure Python: {reason}",
            "Take it from conda-forge with `conda:`, or compile it in a `run:` step.",
        )
        self.name = name
        self.reason = reason
