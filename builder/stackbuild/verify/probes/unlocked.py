"""Runs the checks of `system.py` that need no lock, in an environment that is not a stack."""

import importlib.util
import platform
import sys
from functools import partial
from typing import List

from .harness import Checks, Expected, SkippedError
from .system import one_copy, pip_check


def checks(expected: Expected) -> Checks:
    found: Checks = [
        ("python", lambda: f"Python {platform.python_version()} in {sys.prefix}"),
        ("pip check", _pip_check),
    ]
    for name, (distributions, folder) in expected["installed"].items():
        found.append((f"{name}: one framework", partial(_one_copy, distributions, folder)))
    return found


def _pip_check() -> str:
    if importlib.util.find_spec("pip") is None:
        raise SkippedError("this environment has no pip")
    return pip_check()


def _one_copy(distributions: List[str], folder: str) -> str:
    if not distributions:
        raise SkippedError(f"no package manager has a record of it in {folder}")
    return one_copy(distributions, folder)
