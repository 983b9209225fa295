"""The question that the wheel solver is asked, its answer, and the ways in which it fails."""

import re
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.base.errors import InputError
from stackbuild.resolve.pypi.indexes import IndexFile

EVERY_PROJECT = ":all:"
_BOUND = r"(?:[<>]=?|[=!~]=)[0-9](?:[\w.+!*]*[\w*])?"
_RANGE = re.compile(
    rf"(?<![\w.-])([A-Za-z0-9][\w.-]*)(?:\[\S*\]|\{{[^}}]*\}})?({_BOUND}(?:, ?{_BOUND})*)"
)


@dataclass(frozen=True)
class Problem:
    python: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    """Each replaces every other requirement for its project."""
    excluded: tuple[str, ...] = ()
    """Names whose requirements are ignored wherever they appear."""
    wheels_only: tuple[str, ...] = ()
    """Names whose sdists are ignored, or EVERY_PROJECT."""
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Names that may take only a file with one of these sha256 hashes."""
    preferred: Mapping[str, str] = field(default_factory=dict)
    as_of: date | None = None
    later: Mapping[str, date | None] = field(default_factory=dict)
    """Names with a last day of their own. None is no limit."""

    def without_sdists_of(self, name: str) -> "Problem":
        return replace(self, wheels_only=(*self.wheels_only, name))


@dataclass(frozen=True)
class Chosen:
    """One package of a solution. It has a `file` from an index, or else a wheel's `url`."""

    version: Version
    file: IndexFile | None = None
    url: str | None = None

    @property
    def sdist(self) -> IndexFile | None:
        return self.file if self.file and not self.file.listed.is_wheel else None

    @property
    def uploaded(self) -> date | None:
        """The file's upload day, if the period applies to it."""
        return self.file.listed.uploaded if self.file and not self.file.is_private else None


Solution = dict[str, Chosen]


class ConflictError(InputError):
    """No set of versions fits."""

    def __init__(self, explanation: str) -> None:
        super().__init__(
            "conflict",
            "These Python packages cannot be installed together:\n"
            + textwrap.indent(explanation, "  "),
            "Loosen or remove one of them, or choose another release of the framework.",
        )
        self.explanation = explanation

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", self.explanation))

    def ranges(self) -> list[tuple[str, SpecifierSet]]:
        """The names and version ranges that take part."""
        found: list[tuple[str, SpecifierSet]] = []
        for name, bounds in _RANGE.findall(self.explanation):
            with suppress(InvalidSpecifier):  # uv also writes bounds such as >1.0+cu113
                found.append((canonicalize_name(name), SpecifierSet(bounds)))
        return found
