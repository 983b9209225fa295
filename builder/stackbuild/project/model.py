"""What a project asks for, whichever kind of file said it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackbuild.base.masking import redact
from stackbuild.model.recipe import PipRequirement
from stackbuild.recipe.draft import LeftOut

# As in a proxy's address, which needs no scheme.
_BARE_LOGIN = re.compile(r"(?<![^\s=])[^\s/:@=]+:(?!//)\S*@")


@dataclass(frozen=True)
class Need:
    """A package that is asked for by name."""

    name: str
    versions: SpecifierSet = SpecifierSet()  # noqa: RUF009
    extras: frozenset[str] = frozenset()
    marker: str | None = None
    from_conda: bool = False
    """The name is conda's, so PyPI's project of that name may be something else."""
    hashes: tuple[str, ...] = ()
    """From `--hash`. They belong to this name and these versions."""

    def __str__(self) -> str:
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.name}{extras}{self.versions}" + (f"; {self.marker}" if self.marker else "")

    @property
    def requirement(self) -> Requirement:
        return Requirement(str(self))

    @property
    def pin(self) -> Version | None:
        """The version or the series that it is held to."""
        exact = (clause.version for clause in self.versions if clause.operator == "==")
        return next((Version(version.removesuffix(".*")) for version in exact), None)

    def at(self, versions: str) -> "Need":
        moved = SpecifierSet(versions)
        return self if moved == self.versions else replace(self, versions=moved, hashes=())


@dataclass(frozen=True)
class Project:
    needs: tuple[Need, ...] = ()
    constraints: tuple[Need, ...] = ()
    sources: tuple[PipRequirement, ...] = ()
    """Addresses and local paths."""
    conda: tuple[str, ...] = ()
    """Names of packages that PyPI has no match for."""
    pythons: tuple[SpecifierSet, ...] = ()
    """Any one of these ranges will do."""
    cuda: str | None = None
    indexes: tuple[str, ...] = ()
    """Those that may hold private packages, without their logins."""
    links: tuple[Path | str, ...] = ()
    """The folders and pages of `--find-links`."""
    no_index: bool = False
    torch_index: str | None = None
    """The root of PyTorch's own index, if the project names a place below it."""
    left_out: tuple[LeftOut, ...] = ()
    warnings: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()


def allows_series(versions: SpecifierSet, series: str) -> bool:
    return any(f"{series}.{patch}" in versions for patch in range(30))


def without_login(text: str) -> str:
    return _BARE_LOGIN.sub("", redact(text))


def omitting(what: str, why: str) -> Project:
    return Project(left_out=(LeftOut(without_login(what), why),))


def merged(projects: Iterable[Project]) -> Project:
    """Where they differ on Python or CUDA, the first one wins."""
    parts = list(projects)
    files = dict.fromkeys(file for part in parts for file in part.files)
    return Project(
        needs=tuple(need for part in parts for need in part.needs),
        constraints=tuple(need for part in parts for need in part.constraints),
        sources=tuple(dict.fromkeys(source for part in parts for source in part.sources)),
        conda=tuple(dict.fromkeys(name for part in parts for name in part.conda)),
        pythons=next((part.pythons for part in parts if part.pythons), ()),
        cuda=next((part.cuda for part in parts if part.cuda), None),
        indexes=tuple(dict.fromkeys(index for part in parts for index in part.indexes)),
        links=tuple(dict.fromkeys(place for part in parts for place in part.links)),
        no_index=any(part.no_index for part in parts),
        torch_index=next((part.torch_index for part in parts if part.torch_index), None),
        left_out=tuple(dict.fromkeys(entry for part in parts for entry in part.left_out)),
        warnings=tuple(dict.fromkeys(warning for part in parts for warning in part.warnings)),
        files=tuple({file.resolve(): file for file in files}.values()),
    )


@dataclass
class Notes:
    changes: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def omit(self, what: Need | str, why: str) -> None:
        self.left_out.append(LeftOut(str(what), why))

    def change(self, old: Need, new: Need, why: str) -> Need:
        if str(old) != str(new):
            self.changes.append(f"{old} became {new}: {why}.")
        return new
