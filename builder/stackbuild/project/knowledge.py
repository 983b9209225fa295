"""Look-ups in packages.toml."""

import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.base import toml
from stackbuild.project.model import Need


@cache
def known() -> dict[str, Any]:
    return toml.loads(Path(__file__).with_name("packages.toml").read_text(encoding="utf-8"))


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def why_unwanted(name: str) -> str | None:
    """Why no stack should have the package, if that is so."""
    if name in known()["needs_nvcc"]:
        return "compiles CUDA code as it installs, and stacks have no nvcc"
    if name in _standard_modules():
        return "part of Python itself"
    return next((row["why"] for row in known()["left_out"] if matches(name, row["names"])), None)


def is_tied_to_build(need: Need) -> bool:
    """Whether it is pinned to a release that was compiled against its framework."""
    series = known()["companions"].get(need.name, {}).values()
    return bool(series and need.pin and need.pin >= min(map(Version, series)))


def implied_framework(name: str) -> str | None:
    implies: dict[str, list[str]] = known()["implies"]
    return next((framework for framework in implies if matches(name, implies[framework])), None)


@cache
def _standard_modules() -> set[str]:
    names = {*map(canonicalize_name, sys.stdlib_module_names), *known()["old_stdlib"]}
    return names - set(known()["backports"])
