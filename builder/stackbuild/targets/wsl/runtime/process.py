"""wsl.exe as a child process, on Windows or in another distro."""

import math
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from stackbuild.targets.wsl.exe import QUERY_SECONDS

Process = subprocess.Popen[bytes]

_POLL_SECONDS = 0.2


def apart_from_us() -> dict[str, Any]:
    """Out of the reach of Ctrl-C."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def ends_within(process: Process, seconds: float | None) -> bool:
    """Waits in steps, since Windows runs no signal handler during a wait."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
    return process.returncode is not None


def end(process: Process) -> None:
    if process.stdin:
        process.stdin.close()  # At which enter.py kills the command.
        ends_within(process, QUERY_SECONDS)
    process.kill()
    process.wait()
