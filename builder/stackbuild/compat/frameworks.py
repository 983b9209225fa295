"""Frameworks, their releases and the builds of each, from facts/frameworks/NAME.toml.

A file's keys are the fields of the records below. Wherever a field holds spans of versions, they
are written as `versions.within` reads them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from typing import Literal

from stackbuild.base.versions import in_ranges
from stackbuild.compat.pythons import pythons_in
from stackbuild.compat.tables import FACTS, table


@dataclass(frozen=True)
class Release:
    version: str
    day: date
    python: str
    """The span of Pythons that its makers built it for."""
    own_builds: "tuple[Build, ...]" = ()
    """For a release that is newer than the facts, the builds that its metadata tells of."""


@dataclass(frozen=True)
class Build:
    """One way in which some releases were compiled and published."""

    releases: str
    source: Literal["pypi", "conda-forge", "index"]
    """`index` is the framework's own wheel index."""
    package: str
    """Its name at that source."""
    basis: str
    """Where these facts come from."""
    cuda: str | None = None
    """What it was compiled with, or the least it accepts. None for a CPU build."""
    cudnn: str | None = None
    """Likewise, to the minor where that is known."""
    cuda_from: Literal["itself", "conda-forge", "wheels"] = "itself"
    """`itself`: it bundles CUDA or pins its `nvidia-*` wheels, which leaves nothing to choose."""
    libraries: Sequence[str] = ()
    """Which of `cudnn` and the libraries in facts/cuda.toml it asks for by soname."""
    extras: Sequence[str] = ()
    requires: Sequence[str] = ()
    """Further requirements, for the same source."""
    python: str | None = None
    """The spans of its Pythons, where they are not the release's."""
    folder: str | None = None
    """Its place below the root of the framework's index, where that is not its tag."""

    @property
    def tag(self) -> str:
        """`cu111` or `cpu`, as a wheel's local version has it."""
        return f"cu{self.cuda.replace('.', '')}" if self.cuda else "cpu"

    @property
    def with_extras(self) -> str:
        """`jax[cuda12]`, as pip is asked for it."""
        return f"{self.package}[{','.join(self.extras)}]" if self.extras else self.package

    def pythons(self, release: Release) -> tuple[str, ...]:
        return pythons_in(self.python or release.python)


@dataclass(frozen=True)
class Break:
    """Limits that some releases need and that their own metadata lacks."""

    releases: str
    why: str
    pip: Sequence[str] = ()
    conda: Sequence[str] = ()
    """For packages that conda-forge supplies whatever the build, such as setuptools."""


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    distributions: Sequence[str]
    """Every PyPI name that installs its files."""
    too_old: str
    """Why releases before the first one here are not offered."""
    releases: Sequence[Release]
    """Oldest first."""
    builds: Sequence[Build]
    """In order of preference."""
    breaks: Sequence[Break]
    pinned: Sequence[str]
    fragile: Sequence[str]
    companions: Sequence[str] = ()
    """Packages that are compiled against one build of it."""
    aliases: Sequence[str] = ()
    """What else people call it."""
    implies: Mapping[str, str] = field(default_factory=dict)
    """The `cuda:` that one of its names or extras stands for."""
    extras: Sequence[str] = ()
    """The extras that only ask for CUDA, which a stack has anyway."""
    index_setting: str | None = None
    """The environment variable that holds the root of its own wheel index."""
    elsewhere: Sequence[str] = ()
    """PyPI names that install its files on other systems, or for other makers' GPUs."""
    last_windows_gpu: str | None = None
    """The last series with a CUDA build for Windows itself, or `none`. None if all have one."""

    def builds_of(self, release: Release) -> list[Build]:
        if release.own_builds:
            return list(release.own_builds)
        return [build for build in self.builds if in_ranges(release.version, build.releases)]

    def breaks_of(self, release: Release) -> list[Break]:
        return [known for known in self.breaks if in_ranges(release.version, known.releases)]


@cache
def framework_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in (FACTS / "frameworks").glob("*.toml")))


@cache
def load_framework(name: str) -> Framework:
    facts = dict(table(f"frameworks/{name}"))
    return Framework(
        name=name,
        releases=[Release(version, *row) for version, row in facts.pop("releases").items()],
        builds=[Build(**build) for build in facts.pop("builds")],
        breaks=[Break(**known) for known in facts.pop("breaks")],
        **facts,
    )


def find_framework(name: str) -> Framework | None:
    """By any of its names, normalised. Its own name needs no other framework's file."""
    if name in framework_names():
        return load_framework(name)
    frameworks = map(load_framework, framework_names())
    return next((f for f in frameworks if name in (*f.distributions, *f.aliases)), None)
