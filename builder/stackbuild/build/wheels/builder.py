"""Builds a source package in the first runtime that works, or with consent on the host."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.build.wheels.attempt import run_python
from stackbuild.build.wheels.host import open_host
from stackbuild.build.wheels.runner import Runner
from stackbuild.build.wheels.source import open_source
from stackbuild.build.wheels.tools import build_wheel
from stackbuild.resolve.wheel_builder import BuildFailedError, BuildSystem, GetSystem, GetWheels

LockSystem = Callable[[], BuildSystem]
_START_SECONDS = 120


@dataclass(frozen=True)
class IsolatedBuilder:
    """Builds wheels for `resolve`. The caller must have the store in use."""

    runners: Mapping[str, Callable[[LockSystem], AbstractContextManager[Runner]]]
    """The ways to open a runner, by their runtimes' names, in the order to try."""
    reporter: Reporter
    in_progress: set[str] = field(default_factory=set)
    """A build tool that has no wheel is built during the build that needs it."""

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
            raise BuildFailedError(name, "its build tools need it in turn.")
        with ExitStack() as cleanup:
            self.in_progress.add(name)
            cleanup.callback(self.in_progress.remove, name)
            cleanup.enter_context(self.reporter.task(f"building {name}", None))
            scratch = cleanup.enter_context(temporary_folder())
            opened = open_source(source, name, subdirectory, scratch)
            debian = ("git",) if opened.has_repository else ()
            runner = self._runner(name, python, cache(lambda: system(debian)), cleanup)
            return build_wheel(runner, opened, get_wheels, day, into)

    def _runner(self, name: str, python: str, system: LockSystem, cleanup: ExitStack) -> Runner:
        """Returns the first runner that works here, and leaves its removal to `cleanup`."""
        refusals = []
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
                refusals.append(error)
        return open_host(name, python, refusals, self.reporter)


def _check_start(runner: Runner, kind: str) -> None:
    """Raises unless Python starts, so that no package gets the blame for a broken runtime."""
    with temporary_folder() as work:
        (work / "tmp").mkdir()
        try:
            exit_code, last_lines = run_python(runner, ["-S", "-c", "pass"], work, _START_SECONDS)
        except TimeoutError:
            exit_code, last_lines = 1, ""
    if exit_code:
        raise StackbuildError(
            f"no-{kind}",
            f"Python {runner.python} does not start in the {kind} runtime.{last_lines}",
            "Lock the recipe on an x86-64 machine where `stackbuild doctor` finds a runtime.",
        )
