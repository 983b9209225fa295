"""What stackbuild runs inside one of its distros: the compiler, the smoke test and an update."""

import json
from collections.abc import Iterable

from stackbuild.base.errors import StackbuildError
from stackbuild.model.check import Check
from stackbuild.targets.wsl.exe import Finished, Wsl, quoted
from stackbuild.targets.wsl.filesystem.update import (
    ALTERED,
    CHECK_COMMAND,
    UPDATE_COMMAND,
    check_script,
)
from stackbuild.targets.wsl.places import COMPILE_COMMAND, TEST_COMMAND


def compile_sources(wsl: Wsl, name: str) -> None:
    """Bytecode only saves time, and the smoke test tells of a distro that does not start."""
    wsl.run(wsl.argv(name, [COMPILE_COMMAND], user="root", cwd="/"), None)


def smoke_test(wsl: Wsl, name: str, *, require_gpu: bool) -> list[Check]:
    """A test that cannot run is a failed check, since the distro is there by now and stays."""
    command = [TEST_COMMAND, "--json", *(["--require-gpu"] if require_gpu else [])]
    # No time limit: the probes have their own, and compiling PTX for a newer GPU is slow.
    ran = wsl.run(wsl.argv(name, command, cwd="~"), None)
    if failure := wsl.failure(ran.returncode, ran.stdout, name=name):
        return [Check("smoke test", "failed", f"{failure.message}\n{failure.hint}")]
    try:
        rows = json.loads(ran.stdout)["checks"]
        checks = [Check(row["name"], row["status"], row["detail"]) for row in rows]
    except (ValueError, KeyError, TypeError, RecursionError):
        checks = []
    if not checks or (ran.returncode and all(check.status != "failed" for check in checks)):
        said = quoted(ran.stderr) or "nothing"
        detail = f"{TEST_COMMAND} exits with {ran.returncode} and says: {said}"
        checks.append(Check("smoke test", "failed", detail))
    return checks


def apply_update(wsl: Wsl, name: str, chunks: Iterable[bytes]) -> list[str]:
    """What the update has to say, such as what became of the user's pip installs."""
    ran = wsl.feed(wsl.argv(name, UPDATE_COMMAND, user="root", cwd="/"), chunks, None)
    return _notes(wsl, name, ran)


def check_unchanged(wsl: Wsl, name: str, python: str) -> list[str] | None:
    """Sets aside pip installs that hide the stack, and returns the notes on that.

    Returns None if the stack's own files were changed, which takes an update to undo.
    """
    command = wsl.argv(name, [*CHECK_COMMAND, python], user="root", cwd="/")
    ran = wsl.feed(command, [check_script()], None)
    return None if ran.returncode == ALTERED else _notes(wsl, name, ran)


def _notes(wsl: Wsl, name: str, ran: Finished) -> list[str]:
    if failure := wsl.failure(ran.returncode, ran.stdout, name=name):
        raise failure
    if ran.returncode:
        raise StackbuildError(
            "update-failed",
            f"{name} could not be updated: {quoted(ran.stdout, ran.stderr)}",
            "Your files are kept. Mend that cause, or a full drive, and run the update again.",
        )
    said = (ran.stdout + ran.stderr).decode(errors="replace")
    return [line for line in said.splitlines() if line.strip()]
