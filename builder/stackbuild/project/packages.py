"""Look-ups in packages.toml."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.base import toml
from stackbuild.compat.frameworks import pythons_in
from stackbuild.project.model import Need, Notes, Project
from stackbuild.recipe.draft import LeftOut
from stackbuild.resolve.pypi.target import applies


@cache
def package_facts() -> dict[str, Any]:
    return toml.loads(Path(__file__).with_name("packages.toml").read_text(encoding="utf-8"))


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def why_unwanted(name: str) -> str | None:
    """Why no stack should have the package, if that is so."""
    if name in package_facts()["needs_nvcc"]:
        return "compiles CUDA code as it installs, and stacks have no nvcc"
    if name in _standard_modules():
        return "part of Python itself"
    return next(
        (row["why"] for row in package_facts()["left_out"] if matches(name, row["names"])), None
    )


def is_tied_to_build(need: Need) -> bool:
    """Whether it is pinned to a release that was compiled against its framework."""
    series = package_facts()["companions"].get(need.name, {}).values()
    return bool(series and need.pin and need.pin >= min(map(Version, series)))


def implied_framework(name: str) -> str | None:
    implies: dict[str, list[str]] = package_facts()["implies"]
    return next((framework for framework in implies if matches(name, implies[framework])), None)


@cache
def _standard_modules() -> set[str]:
    names = {*map(canonicalize_name, sys.stdlib_module_names), *package_facts()["old_stdlib"]}
    return names - set(package_facts()["backports"])


def tidied(project: Project, notes: Notes) -> Project:
    """With PyPI's names, and without what no stack should have."""
    needs = [_renamed(need, notes) for need in project.needs]
    names = [*(need.name for need in needs), *(s.name for s in project.sources if s.name)]
    unwanted = {name: why for name in names if (why := why_unwanted(name))}
    notes.left_out += [LeftOut(name, why) for name, why in unwanted.items()]
    if compiled := [name for name in unwanted if name in package_facts()["needs_nvcc"]]:
        notes.warnings.append(
            f"Stacks have no nvcc to compile {', '.join(compiled)}. If there is a wheel for this"
            " stack, add its address under `pip:`."
        )
    return replace(
        project,
        needs=tuple(need for need in needs if need.name not in unwanted),
        constraints=tuple(need for need in project.constraints if not why_unwanted(need.name)),
        sources=tuple(source for source in project.sources if source.name not in unwanted),
    )


def _renamed(need: Need, notes: Notes) -> Need:
    if name := package_facts()["same_as"].get(need.name):
        renamed = replace(need, name=name, hashes=())
        return notes.change(need, renamed, "that is its name among Linux wheels")
    if name := package_facts()["renamed"].get(need.name):
        # The versions of a placeholder such as sklearn are its own.
        is_placeholder = need.pin and need.pin.major == 0 and need.pin.minor == 0
        renamed = replace(need.at("") if is_placeholder else need, name=name, hashes=())
        return notes.change(need, renamed, "that is its name on PyPI")
    return need


def holds(need: Need, python: str) -> bool:
    """Whether its marker is true in a stack with that Python."""
    try:
        return applies(need.requirement, python)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def may_hold(need: Need) -> bool:
    """Tells whether its marker is true in a stack with some Python."""
    return any(holds(need, python) for python in pythons_in("3.."))


def one_each(needs: Iterable[Need], constraints: Iterable[Need]) -> list[Need]:
    """One requirement for each name, without markers. Of two pins, the first wins."""
    groups: dict[str, list[Need]] = {}
    for need in needs:
        groups.setdefault(need.name, []).append(need)
    for constraint in constraints:
        groups.get(constraint.name, []).append(constraint)
    combined = []
    for name, group in groups.items():
        bounds = [need for need in group if need.pin][:1] or group
        need = Need(
            name,
            extras=frozenset().union(*(need.extras for need in group)),
            from_conda=all(need.from_conda for need in group),
        )
        need = need.at(",".join(str(bound.versions) for bound in bounds))
        hashes = (x.hashes for x in group if x.hashes and x.versions == need.versions)
        combined.append(replace(need, hashes=next(hashes, ())))
    return combined


def contradicts(need: Need, pinned: Need) -> bool:
    """Whether `need` rules out the version or series that `pinned` is held to."""
    if not pinned.pin or pinned.pin in need.versions:
        return False
    return not (need.pin and need.pin in pinned.versions)


def apt_for(names: Iterable[str]) -> tuple[str, ...]:
    table = package_facts()["apt"]
    return tuple(sorted({package for name in names for package in table.get(name, ())}))
