"""Compares and formats the dotted version numbers in the compatibility data."""

from collections.abc import Iterable
from functools import cache


@cache
def version_key(version: str) -> tuple[int, ...]:
    """Returns a sort key, such as (2, 15, 0) for `2.15.0`, and for `2.15.0.post1` too."""
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def major(version: str) -> str:
    return version.partition(".")[0]


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def versions_match(asked: str, version: str) -> bool:
    """Compares the parts that both versions have, so `11` and `11.2.2` match `11.2`."""
    return all(a == b for a, b in zip(asked.split("."), version.split("."), strict=False))


@cache
def in_ranges(version: str, spans: str) -> bool:
    """Returns whether the version is in one of the ranges, such as `1.15 2.5..2.11 2.20..`.

    Both ends count, and an end stands for everything that starts with it: `..2.11` holds 2.11.1.
    """
    own = version_key(version)
    for span in spans.split():
        ends = span.split("..")
        first, last = version_key(ends[0]), version_key(ends[-1])
        if first <= own and own[: len(last)] <= last:
            return True
    return False


def join_sorted(versions: Iterable[str]) -> str:
    """Joins versions or names in order and without repeats, as in `3.7, 3.8 and 3.9`."""
    *others, last = sorted(set(versions), key=lambda version: (version_key(version), version))
    return f"{', '.join(others)} and {last}" if others else last
