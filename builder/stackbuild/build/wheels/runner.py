"""Defines the interface of the places where build code runs, and the parts that they share."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Protocol

from stackbuild.base.progress import Reporter
from stackbuild.build.packages.installer import package_layers
from stackbuild.build.packages.plan import plan_layers
from stackbuild.model.image import Layer
from stackbuild.resolve.wheel_builder import BuildSystem
from stackbuild.store.store import Store

WORK = PurePosixPath("/build")
"""Where the work folder is in the sandbox and in a container. It is fixed, so builds repeat."""


class Runner(Protocol):
    @property
    def python(self) -> str:
        """The minor version of the Python that it runs."""

    def path_of(self, work: Path) -> PurePath:
        """Returns the path at which the build sees the work folder."""

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        """Runs Python in the work folder and returns its exit code, or raises TimeoutError."""


def run_process(
    command: Sequence[str], env: Mapping[str, str], work: Path, log: IO[bytes], seconds: float
) -> int:
    """Runs a command with no terminal, and afterwards ends the processes that it started."""
    with subprocess.Popen(
        command,
        cwd=work,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    ) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        finally:
            if sys.platform == "win32":
                tree = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
                subprocess.run(tree, capture_output=True, check=False)
            else:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def system_layers(system: BuildSystem, store: Store, reporter: Reporter) -> list[Layer]:
    """Returns a build system's layers, from the bottom up. The store must be in use."""
    plans = plan_layers(system.base, system.debian, system.conda)
    return package_layers(plans, system.python, store, reporter, system.debian_snapshot)
