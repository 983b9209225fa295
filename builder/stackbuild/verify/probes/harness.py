"""Runs one probe's checks, and reports each on a line of JSON as soon as it ends."""

import importlib
import json
import os
import re
import sys
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

Expected = Dict[str, Any]
"""What a lock says. For an environment that has no lock, every version is None."""
Checks = List[Tuple[str, Callable[[], str]]]
"""Each function returns what it found, or raises."""

CHECK_MARK = "stackbuild checks: "
"""Precedes each check's name on stderr, to tell whose output follows."""


class Result(NamedTuple):
    """What a framework computed."""

    values: Any
    device: str
    """Where the framework says that it ran, which need not be where it was asked to."""
    through: str = ""
    """The library or kernel that did the work, where that is known."""


class FailedError(Exception):
    pass


class SkippedError(Exception):
    pass


def main() -> None:
    """The arguments are the probe's name and the expectations, as JSON."""
    probe, expected = sys.argv[1:]
    # Frameworks print freely, from C++ too. All of that goes to stderr.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def report(**fields: Any) -> None:
        print("\n" + json.dumps(fields), file=results, flush=True)

    checks = importlib.import_module("." + probe, __package__).checks(json.loads(expected))
    report(plan=[name for name, _ in checks])
    for name, check in checks:
        print(CHECK_MARK + name, flush=True)
        status, detail = outcome(check)
        report(name=name, status=status, detail=detail)


def outcome(check: Callable[[], str]) -> Tuple[str, str]:
    try:
        return "passed", check()
    except SkippedError as reason:
        return "skipped", str(reason)
    except FailedError as reason:
        return "failed", str(reason)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {str(error).strip()}"


def require_version(what: str, found: str, locked: Optional[str]) -> str:
    """8.1.0 satisfies 8.1, but 8.10 does not. Any version satisfies None."""
    wanted = _release(locked) if locked else []
    if _release(found)[: len(wanted)] != wanted:
        raise FailedError(f"{what} is {found}, but the lock has {locked}")
    return f"{what} {found}"


def _release(version: str) -> List[str]:
    # Suffixes differ between a package and its code: TensorFlow 2.15.0.post1 calls itself 2.15.0.
    return re.split(r"\.?[^\d.]", version)[0].split(".")
