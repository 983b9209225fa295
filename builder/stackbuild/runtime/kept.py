"""A bubblewrap process that runs under keeper.py."""

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stackbuild.base.errors import StackbuildError
from stackbuild.base.holds import Hold
from stackbuild.runtime.signals import shell_exit_code

_KEEPER = Path(__file__).with_name("keeper.py")


class KeptProcess:
    """`holds` last, and `tmp` stays, until the command and all that it started have ended."""

    def __init__(
        self,
        command: Sequence[str],
        tmp: Path,
        holds: Sequence[Hold],
        *,
        pass_fds: Sequence[int],
        apart: bool = False,
        **streams: Any,
    ) -> None:
        reader, writer = os.pipe()
        self._report = os.fdopen(reader, "rb", buffering=0)
        held = [hold.fileno() for hold in holds]
        arguments = (os.getpid(), writer, " ".join(map(str, held)), tmp, "apart" if apart else "")
        try:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, *map(str, arguments), *command],
                pass_fds=(*pass_fds, writer, *held),
                **streams,
            )
        finally:
            os.close(writer)
        self.pid = self._read()

    def ends_within(self, seconds: float | None) -> bool:
        poll = select.poll()
        poll.register(self._report, select.POLLIN)
        return bool(poll.poll(None if seconds is None else seconds * 1000))

    def signal_group(self, number: signal.Signals) -> None:
        """Signals the command and its ordinary children. It must have been started `apart`."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def wait(self) -> int:
        """Returns the command's exit code, without waiting for its background jobs."""
        with self._report:
            returncode, has_jobs = self._read(), self._read()
        if has_jobs:
            threading.Thread(target=self._keeper.wait, daemon=True).start()
        else:
            self._keeper.wait()
        return shell_exit_code(returncode)

    def _read(self) -> int:
        if not (line := self._report.readline()):
            raise StackbuildError(
                "sandbox-failed",
                f"The process that watches the sandbox ended with {self._keeper.wait()}.",
                "If nobody killed it, the machine may be out of memory. Run the command again.",
            )
        return int(line)
