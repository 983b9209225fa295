"""The lock: every file of a stack, by hash. It is the one source of every output."""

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
    """Below the mirror's root for Debian and conda; the bare file name for a wheel."""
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
    """The last day whose PyPI uploads counted."""
    libraries: tuple[str, ...]
    """The sonames that must load."""
    constraints: tuple[str, ...]
    """What pip inside the stack is held to."""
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
    """Installs the conda files where a rendered file does the building."""
    apt: tuple[str, ...] = ()
    """The recipe's `apt:` names, for bases that are not ours."""
    env: dict[str, str] = field(default_factory=dict)
    run: tuple[str, ...] = ()

    @property
    def packages(self) -> tuple[LockedFile, ...]:
        """The image's files, in order: where two hold the same path, the later one wins."""
        return (*self.base, *self.debian, *self.conda, *self.wheels)
