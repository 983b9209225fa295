"""Runs build code on Windows, in bubblewrap inside a WSL2 distro that exists for one build.

A distro alone would not isolate the build, as it can reach every drive and start Windows programs.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.build.packages.installer import package_layers
from stackbuild.build.packages.plan import plan_layers
from stackbuild.build.processes import run_process
from stackbuild.build.wheels.runner import WORK, isolated_python, system_layers
from stackbuild.model import places
from stackbuild.resolve.wheel_builder import BuildSystem
from stackbuild.rootfs.splice import root_tar
from stackbuild.store.store import Store
from stackbuild.targets.wsl.exe import START_SECONDS, Wsl, require_success, wsl_environment
from stackbuild.targets.wsl.failures import errors_as_no_wsl
from stackbuild.targets.wsl.prerequisites import require_wsl
from stackbuild.targets.wsl.sharing import path_in_distro

_BWRAP = (f"{places.PREFIX}/bin/bwrap", "--cap-drop", "ALL")
_ROOT = (
    *(word for name in ("/usr", "/etc", places.PREFIX) for word in ("--ro-bind", name, name)),
    *(word for name in ("bin", "lib", "lib64") for word in ("--symlink", f"usr/{name}", name)),
)


@contextmanager
def open_wsl_runner(
    system: Callable[[], BuildSystem], store: Store, reporter: Reporter
) -> Iterator["WslRunner"]:
    """Imports the build system as a distro, and unregisters it afterwards."""
    with errors_as_no_wsl():
        wsl, _ = require_wsl()
    present = {file.name for file in system().conda}
    bubblewrap = tuple(file for file in system().sandbox if file.name not in present)
    layers = package_layers(plan_layers((), (), bubblewrap), system().python, store, reporter)
    layers += system_layers(system(), store, reporter)
    distro = f"stackbuild-builder-{uuid.uuid4().hex[:8]}"
    with temporary_folder() as folder:
        argv = [wsl.program, "--import", distro, str(folder / "disk"), "-", "--version", "2"]
        try:
            imported = wsl.feed(argv, root_tar(store, layers, reporter), START_SECONDS)
            with errors_as_no_wsl():
                require_success(imported, distro)
            yield WslRunner(system().python, wsl, distro)
        finally:
            wsl.query("--unregister", distro, seconds=START_SECONDS)


@dataclass(frozen=True)
class WslRunner:
    python: str
    wsl: Wsl
    distro: str

    def path_of(self, work: Path) -> PurePosixPath:
        return WORK

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        options = isolated_python(self.python, path_in_distro(work, self.distro).path, _ROOT)
        # WSLENV could pass some of the user's variables into the distro.
        command = ["/usr/bin/env", "-i", *_BWRAP, *options, *arguments]
        argv = self.wsl.argv(self.distro, command, user="root")
        return run_process(argv, wsl_environment(), work, log, seconds)
