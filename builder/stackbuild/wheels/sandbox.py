"""Runs build code in bubblewrap, with nothing of the host but the work folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from stackbuild.image import places
from stackbuild.image.roots import root_of
from stackbuild.image.store import Store
from stackbuild.lock.build_system import BuildSystem
from stackbuild.progress import Reporter
from stackbuild.runtime.bubblewrap import image_options, working_command
from stackbuild.runtime.embedded import sandbox_folder
from stackbuild.settings import Settings
from stackbuild.wheels.runner import WORK, run_process
from stackbuild.wheels.system import as_lock, layers_of

_ISOLATION = (
    *("--unshare-all", "--hostname", "builder", "--new-session", "--die-with-parent"),
    # The kernel then ends every other process of the build before bwrap returns.
    "--as-pid-1",
)


def open_sandbox(system: BuildSystem, settings: Settings, reporter: Reporter) -> "SandboxRunner":
    store = Store(settings)
    folder = sandbox_folder(store, as_lock(system), settings, reporter)
    bwrap = working_command(folder / "bin" / "bwrap")
    root = root_of(store, layers_of(system, settings, reporter))
    return SandboxRunner(system.python, bwrap, root)


@dataclass(frozen=True)
class SandboxRunner:
    python: str
    bwrap: tuple[str, ...]
    root: Path

    def path_of(self, work: Path) -> PurePosixPath:
        return WORK

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        mounts = {
            "/proc": ("--proc",),
            "/dev": ("--dev",),
            "/tmp": ("--bind", str(work / "tmp")),
            str(WORK): ("--bind", str(work)),
        }
        command = [
            *self.bwrap,
            *_ISOLATION,
            *image_options(self.root, set(map(PurePosixPath, mounts))),
            *(word for target, option in mounts.items() for word in (*option, target)),
            *("--remount-ro", "/", "--chdir", str(WORK), "--setenv", "PATH", places.PATH),
            *("--", places.interpreter(self.python), *arguments),
        ]
        return run_process(command, {}, work, log, seconds)
