"""Runs programs for the checks, and always within a time limit."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackbuild.runtime.protocol import Captured

IMAGE = "gpu-check"
"""The name of the minimal stack in the kit's store."""
PYTHON = (sys.executable, "-I")
STACKBUILD = (*PYTHON, "-m", "stackbuild")


def run(command: Sequence[str | Path], seconds: float, **options: Any) -> Captured:
    """Runs a command, and kills it with its children if it takes longer than `seconds`."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        **options,
    )
    try:
        stdout, stderr = process.communicate(timeout=seconds)
        return Captured(process.returncode, stdout, stderr)
    except subprocess.TimeoutExpired as late:
        return Captured(None, "", os.fsdecode(late.stderr or b""))
    finally:
        # It is not waited for, since a process that is stuck in the driver may never end.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def failure(result: Captured) -> str:
    """Describes a run that went wrong, with the end of its output."""
    ending = "ran out of time" if result.exit_code is None else f"exit code {result.exit_code}"
    return "\n".join([*(result.stdout + result.stderr).splitlines()[-12:], f"({ending})"])
