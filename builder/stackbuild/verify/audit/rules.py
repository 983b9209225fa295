"""Classifies libraries by the patterns in facts/audit.toml."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from typing import Literal

from stackbuild.compat.tables import table


def is_listed(soname: str, among: Literal["driver", "system", "opened", "bundled"]) -> bool:
    return _matches(soname, table("audit")[among])


def optional_for(path: str, kind: Literal["libraries", "plugins"]) -> str | None:
    """Returns the feature that an optional file provides, or None if the file is required."""
    groups = table("audit")["optional"].items()
    return next((use for use, group in groups if _matches(path, group.get(kind, ()))), None)


def nvidia_part(path: str) -> str | None:
    """Returns `cuDNN` or `cuBLAS` if every use of that library needs this file."""
    return _title(path, "nvidia")


def framework_of(path: str) -> str | None:
    if is_listed(path, "bundled") or optional_for(path, "plugins"):
        return None
    return _title(path, "frameworks")


def _title(path: str, kind: str) -> str | None:
    groups: dict[str, list[str]] = table("audit")[kind]
    return next((title for title, files in groups.items() if _matches(path, files)), None)


def _matches(path: str, patterns: Iterable[str]) -> bool:
    return bool(_compiled(tuple(patterns)).search(f"/{path}"))


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # A pattern with no slash must match the file's own name.
    choices = (("" if "/" in p else "(?!.*/)") + translate(p) for p in patterns)
    return re.compile(f"/(?:{'|'.join(choices) or '(?!)'})")
