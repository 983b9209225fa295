"""Builds a source package in the first runtime that works, or with consent on the host."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import IO

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import describe_setting, read_setting
from stackbuild.build import logs
from stackbuild.build.processes import run_process
from stackbuild.build.wheels.pep517 import build_wheel
from stackbuild.build.wheels.runner import Runner
from stackbuild.build.wheels.source import open_source
from stackbuild.resolve.wheel_builder import (
    BuildFailedError,
    BuildSystem,
    Compilation,
    GetSystem,
    GetWheels,
)

LockSystem = Callable[[], BuildSystem]
_START_SECONDS = 120
_SETTING = "build-on-host"
_ANSWERS = {"true": True, "1": True, "false": False, "0": False}
# Programs need these to start, and git must be found.
_PASSED_VARIABLES = ("PATH", "PATHEXT", "SYSTEMROOT", "COMSPEC", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class IsolatedBuilder:
    """Builds wheels for `resolve`. The caller must have the store in use."""

    runners: Mapping[str, Callable[[LockSystem], AbstractContextManager[Runner]]]
    """The functions that open a runner, by runtime name, in the order to try."""
    reporter: Reporter
    in_progress: set[str] = field(default_factory=set)
    """The packages being built, to catch a build tool that needs itself."""

    def build(
        self,
        source: Path,
        name: str,
        into: Path,
        *,
        system: GetSystem,
        python: str,
        get_wheels: GetWheels,
        day: date | None,
        subdirectory: str = "",
    ) -> Path:
        if name in self.in_progress:
            raise BuildFailedError(name, "its own build tools depend on it.")
        with ExitStack() as cleanup:
            self.in_progress.add(name)
            cleanup.callback(self.in_progress.remove, name)
            cleanup.enter_context(self.reporter.task(f"building {name}", None))
            scratch = cleanup.enter_context(temporary_folder())
            opened = open_source(source, name, subdirectory, scratch)
            debian = ("git",) if opened.has_repository else ()
            runner = self._open_runner(cache(lambda: system(debian)), cleanup)
            if isinstance(runner, list):
                runner = open_host(name, python, runner, self.reporter)
            return build_wheel(runner, opened, get_wheels, day, into)

    def compile(
        self,
        source: Path,
        name: str,
        into: Path,
        compilation: Compilation,
        *,
        get_wheels: GetWheels,
        day: date | None,
        subdirectory: str = "",
    ) -> Path:
        with ExitStack() as cleanup:
            opened = open_source(
                source, name, subdirectory, cleanup.enter_context(temporary_folder())
            )
            runner = self._open_runner(lambda: compilation.system, cleanup)
            if isinstance(runner, list):
                raise _no_sandbox(name, runner)
            return build_wheel(runner, opened, get_wheels, day, into, compilation, self.reporter)

    def _open_runner(
        self, system: LockSystem, cleanup: ExitStack
    ) -> Runner | list[StackbuildError]:
        """Returns the first runner that works here, or else why none does. `cleanup` removes it."""
        errors = []
        for kind, open_runner in self.runners.items():
            try:
                with ExitStack() as trial:
                    runner = trial.enter_context(open_runner(system))
                    _check_start(runner, kind)
                    cleanup.push(trial.pop_all())
                    return runner
            except StackbuildError as error:
                # Any other error, such as a failed download, is no reason to leave the sandbox.
                if error.code not in (f"no-{kind}", f"{kind}-failed"):
                    raise
                errors.append(error)
        return errors


def _check_start(runner: Runner, kind: str) -> None:
    """Raises unless Python starts, so that no package gets the blame for a broken runtime."""
    with temporary_folder() as work:
        (work / "tmp").mkdir()
        try:
            with (work / "log").open("wb") as log:
                exit_code = runner.run(["-I", "-S", "-c", "pass"], work, log, _START_SECONDS)
        except TimeoutError:
            exit_code = 1
        last_lines = logs.summary(work / "log")
    if exit_code:
        raise StackbuildError(
            f"no-{kind}",
            f"Python {runner.python} does not start in the {kind} runtime.{last_lines}",
            "Lock the recipe on an x86-64 machine where `stackbuild doctor` finds a runtime.",
        )


class HostRunner:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"

    def path_of(self, work: Path) -> Path:
        return work

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        env = {name: os.environ[name] for name in _PASSED_VARIABLES if name in os.environ}
        command = [sys.executable, *arguments]
        return run_process(command, {"PATH": os.defpath} | env, work, log, seconds)


def open_host(
    package: str, python: str, errors: Sequence[StackbuildError], reporter: Reporter
) -> HostRunner:
    """Returns the host's runner if the user allows it. `errors` say why no other one works."""
    refusal = _no_sandbox(package, errors)
    allowed = _read_consent()
    if allowed is None:
        allowed = reporter.confirm(
            f"{refusal.message}\nOutside the sandbox, a package's build code can read and change "
            f"your files. It would also run on this machine's Python {HostRunner.python}, and may "
            f"list other dependencies than on the stack's Python {python}.\n"
            "Run the build code of this command's source packages directly on this machine?"
        )
    if not allowed:
        refusal.hint += (
            "\nOr, if you trust the package, let its code run directly on this machine: answer "
            f"the question in a terminal, or set {describe_setting(_SETTING)} to true."
        )
        raise refusal
    reporter.warn(f"Building {package} outside the sandbox, on Python {HostRunner.python}.")
    return HostRunner()


def _no_sandbox(package: str, errors: Sequence[StackbuildError]) -> StackbuildError:
    reasons = "".join(f"\n  {error.message}" for error in errors)
    other = "Or use a release that has a wheel, or take the package from conda-forge (`conda:`)."
    return StackbuildError(
        "no-build-sandbox",
        f"{package} must be built from source, and no sandbox can start here:{reasons}",
        "\n".join([*(error.hint for error in errors), other]),
    )


def _read_consent() -> bool | None:
    if not (given := read_setting(_SETTING)):
        return None
    if given.value.lower() not in _ANSWERS:
        raise InputError(
            "bad-settings",
            f"{given.origin} is {given.value!r}.",
            "Set it to true or false, or remove it to be asked.",
        )
    return _ANSWERS[given.value.lower()]
