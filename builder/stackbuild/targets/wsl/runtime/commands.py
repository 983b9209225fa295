"""Running commands in a distro, through wsl.exe and enter.py."""

import json
import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from stackbuild.archives.streams import chunks_of
from stackbuild.base.errors import StackbuildError
from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.model.lock import Lock
from stackbuild.runtime.console import in_foreground
from stackbuild.runtime.gpus import (
    ALL,
    NO_WSL_DRIVER,
    NONE,
    WSL_LIBRARIES,
    NoGpuError,
    count_listed_gpus,
    select_indexes,
)
from stackbuild.runtime.launch import wrap_command
from stackbuild.runtime.protocol import Captured, MakeLayer, Mount, RunRequest, Runtime
from stackbuild.runtime.signals import passing_signals, shell_exit_code
from stackbuild.targets.wsl.exe import START_SECONDS, Finished, Wsl, quoted
from stackbuild.targets.wsl.runtime.paths import InDistro, Place
from stackbuild.targets.wsl.runtime.plan import Account, Bind, folders, surroundings
from stackbuild.targets.wsl.runtime.process import Process, apart_from_us, end, ends_within
from stackbuild.targets.wsl.runtime.sharing import exchange_folder, locate, within_reach

_ENTER = Path(__file__).parents[1] / "inside" / "enter.py"
_START = "import os; exec(os.environ.pop('STACKBUILD_ENTER'))"
_PYTHON = ("/usr/bin/env", "LANG=C.UTF-8", f"{places.PREFIX}/bin/python", "-I", "-S", "-c", _START)
_KILL = 'read -r pid <"$1"; kill -s "$2" "$pid"'
_UNPACK = """set -e
mkdir -p "${1%/*}"
draft=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$draft"' EXIT HUP
gzip -d | tar -xC "$draft"
mv -T "$draft" "$1" || test -d "$1"
"""


@dataclass(frozen=True)
class InWsl(Runtime):
    wsl: Wsl
    account: Account
    installed_lock: Lock
    has_driver: bool
    name = "wsl"

    def lock(self) -> Lock:
        return self.installed_lock

    def attach(self, request: RunRequest) -> int:
        pid_file = f"/run/stackbuild-{secrets.token_hex(8)}.pid"
        # Given a terminal, wsl.exe sends Ctrl-C on as a key. Without one it would die of it.
        with_keys = os.isatty(0) and in_foreground()
        with self._started(request, pid_file, None, apart=not with_keys) as process:

            def pass_on(number: signal.Signals) -> None:
                name = number.name.removeprefix("SIG")
                if self._shell(_KILL, pid_file, name, user="root").returncode:
                    process.terminate()  # The command has not started yet.

            with passing_signals(pass_on):
                ends_within(process, None)
        return self._exit_code(process, b"")

    def capture(self, request: RunRequest, timeout: float | None) -> Captured:
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": stderr}
            with self._started(request, None, timeout, apart=True, **streams) as process:
                finished = ends_within(process, timeout)
            stdout.seek(0)
            stderr.seek(0)
            output, errors = stdout.read(), stderr.read()
        exit_code = self._exit_code(process, output) if finished else None
        return Captured(exit_code, *(text.decode(errors="replace") for text in (output, errors)))

    def _capture_on_gpu(self, request: RunRequest, timeout: float) -> Captured:
        self._require_gpus(request.gpus)
        return self.capture(request, timeout)

    def temporary_parent(self) -> str | None:
        return exchange_folder()

    def mount_layer(self, name: str, make_layer: MakeLayer, target: str) -> Mount:
        """In the distro, as a Windows disk can hold neither its links nor its names."""
        folder = self.account.home / ".cache/stackbuild" / name
        if self._shell('test -d "$1"', str(folder)).returncode:
            with self.store.in_use():
                self._unpack(make_layer(), folder)
        return Mount(Path(folder), target, in_distro=True)

    def _unpack(self, layer: Layer | None, folder: PurePosixPath) -> None:
        if layer is None:
            finished = self._shell('mkdir -p "$1"', str(folder))
        else:
            with self.store.blob_path(layer.digest).open("rb") as blob:
                unpack = self._script(_UNPACK, str(folder))
                finished = self.wsl.feed(unpack, chunks_of(blob), START_SECONDS)
        if finished.returncode:
            raise StackbuildError(
                "wsl-failed",
                f"Cannot make {folder} in {self.account.distro}: "
                f"{quoted(finished.stderr, finished.stdout)}",
                "Check that the drive which holds the distro has room, and try again.",
            )

    @contextmanager
    def _started(
        self,
        request: RunRequest,
        pid_file: str | None,
        timeout: float | None,
        *,
        apart: bool,
        **streams: Any,
    ) -> Iterator[Process]:
        if request.gpus not in (ALL, NONE):
            self._require_gpus(request.gpus)
        cwd = locate(request.cwd.resolve(), self.account.distro) if request.cwd else None
        with ExitStack() as cleanup:
            binds = [Bind(self._place_of(m, cleanup), m.target, m.writable) for m in request.mounts]
            plan = folders(self.account, cwd, binds) | {"pid_file": pid_file}
            plan["keep_jobs"] = timeout is None
            plan |= surroundings(self.account, request, self.image)
            command = (*_PYTHON, *wrap_command(self.image.name, request.command))
            process = subprocess.Popen(
                self.wsl.argv(self.account.distro, command, user="root", cwd="/"),
                env=self._environment(plan),
                **(apart_from_us() if apart else {}),
                **streams,
            )
            cleanup.callback(end, process)
            yield process

    def _place_of(self, mount: Mount, cleanup: ExitStack) -> Place:
        if mount.in_distro:
            return InDistro(self.account.distro, PurePosixPath(mount.source.as_posix()))
        return locate(cleanup.enter_context(within_reach(mount.source)), self.account.distro)

    def _environment(self, plan: dict[str, object]) -> dict[str, str]:
        env = self.wsl.environment()
        ours = {"STACKBUILD_ENTER": _ENTER.read_text("ascii"), "STACKBUILD_PLAN": json.dumps(plan)}
        return env | ours | {"WSLENV": ":".join([env["WSLENV"], *ours])}

    def _require_gpus(self, gpus: str) -> None:
        if not self.has_driver:
            raise NoGpuError(*NO_WSL_DRIVER)
        if gpus != ALL:
            listing = self._shell(f"/{WSL_LIBRARIES}/nvidia-smi -L").stdout
            select_indexes(gpus, count_listed_gpus(listing.decode(errors="replace")))

    def _script(self, script: str, *arguments: str, user: str | None = None) -> list[str]:
        command = ("/bin/sh", "-c", script, "sh", *arguments)
        return self.wsl.argv(self.account.distro, command, user=user, cwd="/")

    def _shell(self, script: str, *arguments: str, user: str | None = None) -> Finished:
        return self.wsl.run(self._script(script, *arguments, user=user), START_SECONDS)

    def _exit_code(self, process: Process, stdout: bytes) -> int:
        if failure := self.wsl.failure(process.returncode, stdout, name=self.account.distro):
            raise failure
        return shell_exit_code(process.returncode)
