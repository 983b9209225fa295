"""What the builder needs from a place that can run build code."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Protocol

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
