"""Runs build code in bubblewrap, with nothing of the host but the work folder."""

import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from stackbuild.base.errors import StackbuildError
from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.progress import Reporter
from stackbuild.build.bubblewrap import working_bwrap
from stackbuild.build.wheels.runner import WORK, run_process, system_layers
from stackbuild.model import places
from stackbuild.resolve.wheel_builder import BuildSystem
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.runtime.bubblewrap import image_options
from stackbuild.store.store import Store

_MOUNT_POINTS = {WORK, *map(PurePosixPath, ("/proc", "/dev", "/tmp"))}


@contextmanager
def open_sandbox(
    system: Callable[[], BuildSystem], store: Store, reporter: Reporter
) -> Iterator["SandboxRunner"]:
    """Unpacks the build system in the store, once bubblewrap is known to start."""
    if not HOST_RUNS_STACKS:  # Checked before the system is locked, which reads package lists.
        raise StackbuildError(
            "no-sandbox",
            f"bubblewrap needs Linux on x86-64, not {platform.system()} on {platform.machine()}.",
            "Lock the recipe on a Linux machine with an Intel or AMD processor.",
        )
    bwrap = working_bwrap(store, system(), reporter)
    root = unpack_root(store, system_layers(system(), store, reporter))
    yield SandboxRunner(system().python, bwrap, root)


@dataclass(frozen=True)
class SandboxRunner:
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
