"""Runs a build's Python in the sandbox, and defines the interface of the other runners."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Protocol

from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.progress import Reporter
from stackbuild.build.assemble import Assembler
from stackbuild.build.bubblewrap import require_linux, working_bwrap
from stackbuild.build.packages.installer import package_layers
from stackbuild.build.packages.plan import plan_layers
from stackbuild.build.processes import run_process
from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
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


def system_layers(system: BuildSystem, store: Store, reporter: Reporter) -> list[Layer]:
    """Returns a build system's layers, from the bottom up. The store must be in use."""
    if stack := system.stack:
        snapshot = stack.debian_snapshot
        downloads = Downloads(
            store.settings, load_mirrors(), reporter, index=system.index, debian_snapshot=snapshot
        )
        return Assembler(store, downloads, reporter, unpack=HOST_RUNS_STACKS).build_system(stack)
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
