"""The Docker runtime: one container for each command, removed when it ends."""

import configparser
import io
import os
import posixpath
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from docker import APIClient
from docker.errors import APIError
from docker.types import LogConfig, Mount

from stackbuild.image import places
from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.progress import Reporter
from stackbuild.runtime.console import following_size, in_foreground, is_interactive, raw_mode
from stackbuild.runtime.container import Container, writer
from stackbuild.runtime.docker_gpus import (
    NO_GPUS,
    GpuRequest,
    explained,
    shares_one_device,
    ways_to_ask,
)
from stackbuild.runtime.gpus import (
    ALL,
    NONE,
    TRIAL_SECONDS,
    NoGpuError,
    chosen_indexes,
    listed_gpus,
    machine_has_gpu,
)
from stackbuild.runtime.host_files import amended_files
from stackbuild.runtime.launch import Launch, plan_launch
from stackbuild.runtime.protocol import Captured, Request, Runtime
from stackbuild.runtime.signals import passing_signals
from stackbuild.settings import Settings
from stackbuild.ship.engine import load, session

_SITE_PIP_CONF = f"{places.PREFIX}/pip.conf"
_KILLED_BY_SIGPIPE = 128 + 13
_SHELLS = ("bash", "dash", "fish", "sh", "zsh")

Engine = Mapping[str, Any]
"""What `docker info` says."""


def open_docker(store: Store, image: Image, settings: Settings, reporter: Reporter) -> "Docker":
    with store.in_use():
        tag = load(store, image, reporter)
    return Docker(store, image, settings, reporter, tag)


@dataclass(frozen=True)
class Docker(Runtime):
    tag: str
    name = "docker"

    def attach(self, request: Request) -> int:
        tty = is_interactive()
        # A job in the background would be stopped for reading the keyboard.
        stdin = in_foreground() or not os.isatty(0)
        with self._started(request, stdin=stdin, tty=tty) as container, ExitStack() as attached:
            attached.enter_context(passing_signals(lambda number: container.kill(number.name)))
            if tty:
                attached.enter_context(raw_mode())
                attached.enter_context(following_size(container.resize))
            if stdin:
                container.feed_stdin()
            try:
                return container.finish(writer(1), writer(2))
            except BrokenPipeError:  # As in `stackbuild run … | head`.
                return _KILLED_BY_SIGPIPE

    def capture(self, request: Request, timeout: float | None) -> Captured:
        with self._started(request) as container:
            return _captured(container, timeout)

    def _capture_on_gpu(self, request: Request, timeout: float) -> Captured:
        try:
            with self._started(request, need_gpu=True) as container:
                return _captured(container, timeout)
        except NoGpuError as error:
            if machine_has_gpu():
                raise
            raise NoGpuError("This machine shows no NVIDIA GPU.", error.message) from None

    @contextmanager
    def _started(
        self, request: Request, *, stdin: bool = False, tty: bool = False, need_gpu: bool = False
    ) -> Iterator[Container]:
        """Only starting a container shows whether the engine can pass a GPU to it."""
        launch = plan_launch(request, self.image, self.stack_folder, self.settings)
        if tty:
            launch = replace(launch, command=(*_terminal_setup(request.command), *launch.command))
        with session(f"run {self.image.name}") as api, ExitStack() as cleanup:
            engine = api.info()
            ways = [] if request.gpus == NONE else ways_to_ask(engine, request.gpus)
            if request.gpus not in (ALL, NONE) and shares_one_device(engine):
                chosen_indexes(request.gpus, self._count_gpus())
            if request.gpus == NONE or (request.gpus == ALL and not need_gpu):
                ways.append(NO_GPUS)
            refusals = []
            for way in ways:
                container = self._create(api, engine, launch, way, stdin=stdin, tty=tty)
                cleanup.callback(container.remove)
                _amend(container, engine, launch)
                try:
                    container.start(stdin=stdin)
                    break
                except APIError as error:
                    if way is NO_GPUS:
                        raise
                    refusals.append(explained(str(error.explanation)))
            else:
                raise refusals[0]
            if way is NO_GPUS and refusals and machine_has_gpu():
                self.reporter.warn(refusals[0].warning)
            yield container

    def _count_gpus(self) -> int:
        with self._started(Request(("nvidia-smi", "-L"), gpus=ALL), need_gpu=True) as container:
            return listed_gpus(_captured(container, TRIAL_SECONDS).stdout)

    def _create(
        self,
        api: APIClient,
        engine: Engine,
        launch: Launch,
        gpus: GpuRequest,
        *,
        stdin: bool,
        tty: bool,
    ) -> Container:
        uid, gid, _ = _account(engine)
        created = api.create_container(
            self.tag,
            entrypoint=list(launch.command),
            working_dir=launch.workdir,
            environment=launch.env | gpus.env,
            user=f"{uid}:{gid}",
            stdin_open=stdin,
            tty=tty,
            host_config=_host_config(api, engine, launch, gpus),
        )
        return Container(api, created["Id"])


def _terminal_setup(command: tuple[str, ...]) -> tuple[str, ...]:
    """What to put before `command`, so that it starts in a terminal that is set up."""
    # The engine can set the size only after the start, when the command may have asked already.
    columns, rows = os.get_terminal_size(1)
    # Only a shell could resume what Ctrl-Z stops, and the user's own is out of reach.
    suspend = "" if posixpath.basename(command[0]) in _SHELLS else "susp undef"
    return ("/bin/sh", "-c", f'stty rows {rows} cols {columns} {suspend}; exec "$@"', "sh")


def _amend(container: Container, engine: Engine, launch: Launch) -> None:
    uid, gid, _ = _account(engine)
    files = amended_files(container.read, uid, gid, launch.env["HOME"])
    if uid == 0:
        files[_SITE_PIP_CONF] = _installing_for_user(container.read(_SITE_PIP_CONF))
    container.write(files)


def _captured(container: Container, timeout: float | None) -> Captured:
    stdout, stderr, expired = bytearray(), bytearray(), threading.Event()

    def expire() -> None:
        expired.set()
        container.kill("SIGKILL")

    timer = threading.Timer(timeout or threading.TIMEOUT_MAX, expire)
    timer.start()
    try:
        exit_code = container.finish(stdout.extend, stderr.extend)
    finally:
        timer.cancel()
    return Captured(
        None if expired.is_set() else exit_code,
        stdout.decode(errors="replace"),
        stderr.decode(errors="replace"),
    )


def _account(engine: Engine) -> tuple[int, int, list[int]]:
    """Who to be inside, so that new files belong to the user outside."""
    if sys.platform == "linux":
        # These engines map the container's root to the user.
        rootless = "name=rootless" in (engine.get("SecurityOptions") or ())
        if not rootless and engine.get("OperatingSystem") != "Docker Desktop":
            return os.getuid(), os.getgid(), os.getgroups()
    return 0, 0, []


def _host_config(api: APIClient, engine: Engine, launch: Launch, gpus: GpuRequest) -> Any:
    _, _, groups = _account(engine)
    return api.create_host_config(
        mounts=[
            Mount(mount.target, str(mount.source), "bind", read_only=not mount.writable)
            for mount in launch.mounts
        ],
        group_add=groups,
        device_requests=gpus.device_requests or None,
        # Data loaders pass batches through /dev/shm. This is Linux's limit; Docker's is 64 MB.
        shm_size=engine["MemTotal"] // 2,
        # Proxies on loopback and company VPNs are often out of the bridge's reach.
        network_mode="host" if sys.platform == "linux" else None,
        # SELinux would otherwise keep the container out of the user's folder.
        security_opt=["label=disable"],
        # As process 1, the command would ignore the signals that it has no handler for.
        init=True,
        # So that the container goes even if stackbuild is killed.
        auto_remove=True,
        log_config=LogConfig(type="none"),
    )


def _installing_for_user(pip_conf: bytes) -> bytes:
    """Root may write to the prefix, so its pip would install into a container that is about to go.

    Unlike PIP_USER, the prefix's pip.conf leaves virtual environments alone.
    """
    config, text = configparser.RawConfigParser(), io.StringIO()
    config.read_string(pip_conf.decode())
    config.read_dict({"install": {"user": "true"}})
    config.write(text)
    return text.getvalue().encode()
