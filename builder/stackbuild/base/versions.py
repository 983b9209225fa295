"""Version numbers as the facts write them."""

from collections.abc import Iterable
from functools import cache


@cache
def version_key(version: str) -> tuple[int, ...]:
    """A sort key: (2, 15, 0) for `2.15.0`, and for `2.15.0.post1` too."""
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def major(version: str) -> str:
    return version.partition(".")[0]


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def versions_match(asked: str, version: str) -> bool:
    """Whether two versions are the same as far as both go: `11` and `11.2.2` agree with `11.2`."""
    return all(a == b for a, b in zip(asked.split("."), version.split("."), strict=False))


@cache
def in_ranges(version: str, spans: str) -> bool:
    """Whether one of the spans, such as `1.15 2.5..2.11 2.20..`, holds the version.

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
    """`3.7, 3.8 and 3.9`: in order, and each once."""
    *others, last = sorted(set(versions), key=lambda version: (version_key(version), version))
    return f"{', '.join(others)} and {last}" if others else last
