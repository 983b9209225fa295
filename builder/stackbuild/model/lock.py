"""Describes a lock, which lists every file of a stack by hash. All outputs are built from it."""

from dataclasses import dataclass, field
from typing import Literal

FileSource = Literal["debian", "debian-security", "conda", "pypi", "index", "local"]


@dataclass(frozen=True)
class LockedFile:
    source: FileSource
    """`index` is the stack's extra wheel index, and `local` is `NAME.wheels/` beside the lock."""
    name: str
    version: str
    path: str
    """The path below the mirror's root for Debian and conda, and the file name for a wheel."""
    size: int
    sha256: str
    license: str | None = None
    origin: str | None = None
    """What a `local` wheel was made from: an sdist and its hash, or a commit."""

    @property
    def filename(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Lock:
    name: str
    recipe_fingerprint: str
    framework: str
    distribution: str
    """The Python distribution whose version is `version`."""
    version: str
    python: str
    """The minor version, such as `3.8`."""
    cuda: str | None
    cudnn: str | None
    as_of: str | None
    """The last day whose PyPI uploads were considered."""
    libraries: tuple[str, ...]
    """The sonames that must load."""
    constraints: tuple[str, ...]
    """The constraints for pip inside the stack."""
    debian_snapshot: str
    """A moment at which Debian's archive held these files, as `20260712T101637Z`."""
    base: tuple[LockedFile, ...]
    """The Debian system that every stack shares."""
    debian: tuple[LockedFile, ...]
    """What the recipe's `apt:` adds to the base."""
    conda: tuple[LockedFile, ...]
    wheels: tuple[LockedFile, ...]
    sandbox: tuple[LockedFile, ...]
    """bubblewrap and its libraries, from conda-forge. They run on the host."""
    micromamba: LockedFile
    """The installer of the conda files in a rendered Dockerfile or script."""
    apt: tuple[str, ...] = ()
    """The recipe's `apt:` names, for installing on another base system."""
    env: dict[str, str] = field(default_factory=dict)
    run: tuple[str, ...] = ()

    @property
    def packages(self) -> tuple[LockedFile, ...]:
        """Returns the image's packages in order. Where two have a path, the later one wins."""
        return (*self.base, *self.debian, *self.conda, *self.wheels)
