"""Runs `stackbuild test --python` on each framework that the machine has."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpu_check.programs import STACKBUILD, failure, run
from stackbuild.base.errors import InputError
from stackbuild.compat.frameworks import framework_names
from stackbuild.doctor.environment.interpreter import Interpreter, find_interpreter
from stackbuild.model.check import Check


def find_pythons(given: Sequence[Path]) -> list[Interpreter]:
    """Returns the given environments, or by default those of `python3` and `python`, once each."""
    found: dict[Path, Interpreter] = {}
    for path in given or map(Path, filter(None, map(shutil.which, ("python3", "python")))):
        try:
            python = find_interpreter(path, framework_names())
        except InputError:
            if given:
                raise
            continue  # `python` may be Python 2.
        found.setdefault(python.prefix, python)
    return list(found.values())


def framework_checks(pythons: Sequence[Interpreter], seconds: float) -> Iterator[Check]:
    """Tests each framework in a run of its own, so that one that hangs costs no other's results."""
    if not any(python.modules for python in pythons):
        looked = ", ".join(str(python.executable) for python in pythons)
        reason = f"there is no framework in {looked}" if looked else "no Python 3 is on PATH"
        yield Check("frameworks", "skipped", reason)
    for python in pythons:
        shown: set[Check] = set()  # Every run repeats the checks of the environment itself.
        for name in python.modules:
            options = ("--python", str(python.executable), "--framework", name, "--json")
            result = run([*STACKBUILD, "test", *options], seconds)
            if checks := json.loads(result.stdout or "{}").get("checks"):
                new = [check for fields in checks if (check := Check(**fields)) not in shown]
                shown.update(new)
                yield from new
            else:
                yield Check(f"{name}: test", "failed", failure(result))
