"""Runs build code on this machine's own Python, which needs the user's consent."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import describe_setting, read_setting
from stackbuild.build.wheels.runner import run_process

_SETTING = "build-on-host"
_ANSWERS = {"true": True, "1": True, "false": False, "0": False}
# Programs need these to start, and git must be found.
_PASSED_VARIABLES = ("PATH", "PATHEXT", "SYSTEMROOT", "COMSPEC", "LD_LIBRARY_PATH")


class HostRunner:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"

    def path_of(self, work: Path) -> Path:
        return work

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        env = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}
        command = [sys.executable, *arguments]
        return run_process(command, {"PATH": os.defpath} | env, work, log, seconds)


def open_host(
    package: str, python: str, refusals: Sequence[StackbuildError], reporter: Reporter
) -> HostRunner:
    """Returns the host's runner if the user allows it. `refusals` say why no other one works."""
    reasons = "".join(f"\n  {refusal.message}" for refusal in refusals)
    problem = f"{package} must be built from source, and no sandbox can start here:{reasons}"
    allowed = _allowed_by_setting()
    if allowed is None:
        allowed = reporter.confirm(
            f"{problem}\nOutside the sandbox, a package's build code can read and change your "
            f"files. It would also run on this machine's Python {HostRunner.python}, and may "
            f"list other dependencies than on the stack's Python {python}.\n"
            "Run the build code of this command's source packages directly on this machine?"
        )
    if not allowed:
        ways = [
            *(refusal.hint for refusal in refusals),
            "Or use a release that has a wheel, or take the package from conda-forge (`conda:`).",
            "Or, if you trust the package, let its code run directly on this machine: answer "
            f"the question in a terminal, or set {describe_setting(_SETTING)} to true.",
        ]
        raise StackbuildError("no-build-sandbox", problem, "\n".join(ways))
    reporter.warn(f"Building {package} outside the sandbox, on Python {HostRunner.python}.")
    return HostRunner()


def _allowed_by_setting() -> bool | None:
    if not (given := read_setting(_SETTING)):
        return None
    if given.value.lower() not in _ANSWERS:
        raise InputError(
            "bad-settings",
            f"{given.origin} is {given.value!r}.",
            "Set it to true or false, or remove it to be asked.",
        )
    return _ANSWERS[given.value.lower()]
