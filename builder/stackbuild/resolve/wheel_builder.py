"""Defines the interface between the wheel solver and the builder of source packages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Protocol

from stackbuild.base.errors import InputError
from stackbuild.model.lock import Lock, LockedFile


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
    stack: Lock | None = None
    """For compiling, the whole stack, which has the compilers in its `debian` and `toolkit`."""
    index: str | None = None


@dataclass(frozen=True)
class Compilation:
    """How to build a source package that needs compilers or the framework."""

    system: BuildSystem
    tools: tuple[str, ...]
    """Build requirements, beyond those that the package declares."""
    variables: Mapping[str, str]
    memory: int
    """The gigabytes that one compiler process may take."""
    pretended_gpu: str | None
    """The capability of the GPU that PyTorch should claim to see."""
    only_metadata: bool
    """If true, nothing is compiled, and the wheel holds only its METADATA."""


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
        """Builds a pure wheel in the folder `into` and returns it, or raises BuildFailedError.

        `source` is a checked sdist, or a disposable copy of a project or of a whole git checkout,
        with the project in its `subdirectory`. Build tools released by `day` are tried first.
        """

    def compile(
        self,
        source: Path,
        name: str,
        into: Path,
        compilation: Compilation,
        *,
        get_wheels: GetWheels,
        day: date | None,
        subdirectory: str = "",
    ) -> Path:
        """Builds like `build`, but with compilers and in the stack. It never runs on the host."""


class BuildFailedError(InputError):
    """A source package did not build into a wheel."""

    def __init__(self, name: str, reason: str, hint: str = "") -> None:
        super().__init__(
            "needs-compiler",
            f"{name} has no wheel for this stack, and its source does not build: {reason}",
            hint or "Try another release of it, or take it from conda-forge with `conda:`.",
        )
        self.name = name
        self.reason = reason


class NoNvccError(BuildFailedError):
    """A source package has CUDA code, and the stack's CUDA is too old to get a compiler for."""
