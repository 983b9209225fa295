"""Defines the wheel solver's input, its result, and its error for a conflict."""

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
    """The last day whose uploads count."""
    own_as_of: Mapping[str, date | None] = field(default_factory=dict)
    """The projects that are exempt from `as_of`, each with its own last day or None."""

    def without_sdists_of(self, name: str) -> "Problem":
        return replace(self, wheels_only=(*self.wheels_only, name))


@dataclass(frozen=True)
class SolvedPackage:
    """One package of a solution. It has a `file` from an index, or else a wheel's `url`."""

    version: Version
    file: IndexFile | None = None
    url: str | None = None

    @property
    def sdist(self) -> IndexFile | None:
        return self.file if self.file and not self.file.listed.is_wheel else None

    @property
    def uploaded(self) -> date | None:
        """Returns the file's upload day, unless it is private and so exempt from `as_of`."""
        return self.file.listed.uploaded if self.file and not self.file.is_private else None


Solution = dict[str, SolvedPackage]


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
        """Returns the names and version ranges that the explanation mentions."""
        found: list[tuple[str, SpecifierSet]] = []
        for name, bounds in _RANGE.findall(self.explanation):
            with suppress(InvalidSpecifier):  # uv also writes bounds such as >1.0+cu113
                found.append((canonicalize_name(name), SpecifierSet(bounds)))
        return found
