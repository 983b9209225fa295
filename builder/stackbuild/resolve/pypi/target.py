"""Evaluates wheel tags and markers for a stack's Python, and not the host's."""

from collections.abc import Iterable
from functools import cache

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename

GLIBC_MINOR = 36  # Debian 12's
_ALIASES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def best_wheel(filenames: Iterable[str], python: str) -> str | None:
    """Returns the wheel that pip would take, or None if none fits."""
    ranked = [(rank, name) for name in filenames if (rank := wheel_rank(name, python))]
    return max(ranked)[-1] if ranked else None


def wheel_rank(filename: str, python: str) -> tuple[int, BuildTag] | None:
    """Returns a key that is higher for a wheel that pip prefers, or None if it does not fit."""
    # Most of a large project's wheels fail this test, which is far quicker than parsing.
    if "x86_64" not in filename and "any" not in filename:
        return None
    try:
        _, _, build, wheel_tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    priority = _tag_priorities(python)
    priorities = [priority[tag] for tag in wheel_tags if tag in priority]
    return (max(priorities), build) if priorities else None


def parse_named(text: str) -> Requirement | None:
    """Returns the requirement, or None for a bare address or path."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def applies(requirement: Requirement, python: str, extras: Iterable[str] = ()) -> bool:
    """Returns whether the requirement's marker holds inside a stack, given these extras."""
    if requirement.marker is None:
        return True
    environment = {
        "implementation_name": "cpython",
        "implementation_version": f"{python}.0",
        "os_name": "posix",
        "platform_machine": "x86_64",
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": f"{python}.0",
        "python_version": python,
        "sys_platform": "linux",
    }
    return any(requirement.marker.evaluate(environment | {"extra": x}) for x in ("", *extras))


@cache
def _tag_priorities(python: str) -> dict[tags.Tag, int]:
    version = tuple(int(part) for part in python.split("."))
    interpreter = "cp" + python.replace(".", "")
    abi = interpreter + ("m" if version < (3, 8) else "")
    platforms = []
    for minor in range(GLIBC_MINOR, 4, -1):
        platforms.append(f"manylinux_2_{minor}_x86_64")
        if minor in _ALIASES:
            platforms.append(f"{_ALIASES[minor]}_x86_64")
    platforms.append("linux_x86_64")
    best_first = [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: priority for priority, tag in enumerate(reversed(best_first))}
