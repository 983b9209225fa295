"""The Pythons that a stack can have, and which one suits a period."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import cache

from stackbuild.base.versions import in_ranges, version_key, versions_match
from stackbuild.compat.tables import table

# By this age nearly every package has wheels for a Python, and none has dropped it yet.
_SETTLED = timedelta(days=2 * 365)


@cache
def pythons_in(spans: str) -> tuple[str, ...]:
    """Oldest first."""
    return tuple(python for python in table("python")["released"] if in_ranges(python, spans))


def default_python(offered: Sequence[str], day: date) -> str:
    """The newest that had settled by that day, or else the oldest."""
    facts = table("python")
    usual = [python for python in offered if python not in facts["last_resort"]] or offered
    settled = [python for python in usual if facts["released"][python] + _SETTLED <= day]
    return settled[-1] if settled else usual[0]


def is_before_stacks(python: str) -> bool:
    """A framework may well have had a build for it, but the facts leave those out."""
    return version_key(python) < min(map(version_key, table("python")["released"]))


def pythons_apart(asked: str, offered: str) -> int:
    """In minor versions. Python 2 is further from each Python 3 the newer that is."""
    if versions_match(asked, offered):
        return 0
    first, second = (
        100 * parts[0] + sum(parts[1:2]) for parts in map(version_key, (asked, offered))
    )
    return abs(first - second)
