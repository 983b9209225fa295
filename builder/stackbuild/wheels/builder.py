"""Builds a source package in the sandbox, in Docker, or with the user's consent on the host."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache
from pathlib import Path

from stackbuild.errors import StackbuildError
from stackbuild.holds import temporary_folder
from stackbuild.image.store import Store
from stackbuild.lock.build_system import BuildSystem, GetSystem, GetWheels, WheelBuilder
from stackbuild.machine import HOST_RUNS_STACKS
from stackbuild.progress import Reporter
from stackbuild.settings import Settings
from stackbuild.wheels.attempt import run_python
from stackbuild.wheels.host import open_host
from stackbuild.wheels.runner import Runner
from stackbuild.wheels.sandbox import open_sandbox
from stackbuild.wheels.source import open_source
from stackbuild.wheels.tools import build_wheel


def wheel_builder(settings: Settings, reporter: Reporter) -> WheelBuilder:
    """Returns a builder, which downloads and starts nothing until it has a package to build."""
    return _Builder(settings, reporter)


@dataclass(frozen=True)
class _Builder:
    settings: Settings
    reporter: Reporter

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
        with temporary_folder() as scratch, Store(self.settings).in_use():
            opened = open_source(source, name, subdirectory, scratch)
            debian = ("git",) if opened.has_repository else ()
            runner = self._runner(name, python, cache(lambda: system(debian)))
            with self.reporter.task(f"building {name}", None):
                return build_wheel(runner, opened, get_wheels, day, into)

    def _runner(self, name: str, python: str, system: Callable[[], BuildSystem]) -> Runner:
        refusals = []
        for kind, open_runner in (("sandbox", self._sandbox),):
            try:
                return _tried(open_runner(system), kind)
            except StackbuildError as error:
                # Any other error, such as a failed download, is no reason to leave the sandbox.
                if error.code != f"no-{kind}":
                    raise
                refusals.append(error)
        return open_host(name, python, refusals, self.reporter)

    def _sandbox(self, system: Callable[[], BuildSystem]) -> Runner:
        if not HOST_RUNS_STACKS:
            raise StackbuildError(
                "no-sandbox",
                "bubblewrap needs Linux on x86-64.",
                "Lock the recipe on Linux. On Windows, run stackbuild in a WSL2 distro.",
            )
        return open_sandbox(system(), self.settings, self.reporter)


def _tried(runner: Runner, kind: str) -> Runner:
    """Returns the runner if Python starts in it, so that no package is blamed when it does not."""
    with temporary_folder() as work:
        (work / "tmp").mkdir()
        exit_code, last_lines = run_python(runner, ["-S", "-c", ""], work)
    if exit_code:
        raise StackbuildError(
            f"no-{kind}",
            f"Python {runner.python} does not start in the {kind} runtime:{last_lines}",
            "Lock the recipe on an x86-64 machine where `stackbuild doctor` finds a runtime.",
        )
    return runner
