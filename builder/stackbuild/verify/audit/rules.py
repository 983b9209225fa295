"""What facts/audit.toml says of a library."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import cache
from typing import Literal

from stackbuild.compat.tables import table


def is_listed(soname: str, among: Literal["driver", "system", "opened"]) -> bool:
    return matches(soname, table("audit")[among])


def optional_for(path: str, kind: Literal["libraries", "plugins"]) -> str | None:
    """What is lost without it, if a stack works without it."""
    groups = table("audit")["optional"].items()
    return next((use for use, group in groups if matches(path, group.get(kind, ()))), None)


def matches(path: str, patterns: Iterable[str]) -> bool:
    return bool(_compiled(tuple(patterns)).search(f"/{path}"))


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    # A pattern with no slash is held to the file's own name.
    choices = (("" if "/" in p else "(?!.*/)") + translate(p) for p in patterns)
    return re.compile(f"/(?:{'|'.join(choices) or '(?!)'})")
