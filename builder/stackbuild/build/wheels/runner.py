"""Runs a build's Python in the sandbox, and defines the interface of the other runners."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Protocol

from stackbuild.base.progress import Reporter
from stackbuild.build.bubblewrap import require_linux, working_bwrap
from stackbuild.build.packages.installer import package_layers
from stackbuild.build.packages.plan import plan_layers
from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.resolve.wheel_builder import BuildSystem
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.runtime.bubblewrap import image_options
from stackbuild.store.store import Store

WORK = PurePosixPath("/build")
"""Where the work folder is in the sandbox and in a container. It is fixed, so builds repeat."""
_MOUNT_POINTS = {WORK, *map(PurePosixPath, ("/proc", "/dev", "/tmp"))}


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


@contextmanager
def open_sandbox(
    system: Callable[[], BuildSystem], store: Store, reporter: Reporter
) -> Iterator["SandboxRunner"]:
    """Unpacks the build system in the store, once bubblewrap is known to start."""
    require_linux()  # Before the system is locked, which reads package lists.
    bwrap = working_bwrap(store, system(), reporter)
    root = unpack_root(store, system_layers(system(), store, reporter))
    yield SandboxRunner(system().python, bwrap, root)


@dataclass(frozen=True)
class SandboxRunner:
    """Runs build code in bubblewrap, with nothing of the host but the work folder."""

    python: str
    bwrap: tuple[str, ...]
    root: Path

    def path_of(self, work: Path) -> PurePosixPath:
        return WORK

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        options = isolated_python(self.python, work, image_options(self.root, _MOUNT_POINTS))
        return run_process([*self.bwrap, *options, *arguments], {}, work, log, seconds)


def isolated_python(python: str, work: PurePath, root_options: Iterable[str]) -> list[str]:
    """Returns bwrap's arguments for a Python that has no network and can write only to `work`."""
    return [
        *("--unshare-all", "--hostname", "builder", "--new-session", "--die-with-parent"),
        "--as-pid-1",  # The kernel then ends the build's other processes before bwrap returns.
        *root_options,
        *("--proc", "/proc", "--dev", "/dev"),
        *("--bind", str(work), str(WORK), "--bind", str(work / "tmp"), "/tmp"),
        *("--remount-ro", "/", "--chdir", str(WORK), "--setenv", "PATH", places.PATH),
        *("--", places.interpreter(python)),
    ]
