"""The Docker runtime: one container for each command, removed when it ends."""

import configparser
import io
import os
import socket
import sys
import tarfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import LogConfig, Mount

from stackbuild.image import places
from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.progress import Reporter
from stackbuild.runtime.host_files import amended_files
from stackbuild.runtime.launch import Launch, plan_launch
from stackbuild.runtime.protocol import Captured, Request, Runtime
from stackbuild.runtime.signals import passing_signals
from stackbuild.settings import Settings
from stackbuild.ship.engine import load, session

_SITE_PIP_CONF = f"{places.PREFIX}/pip.conf"
_KILLED_BY_SIGPIPE = 128 + 13

Write = Callable[[bytes], object]


def open_docker(store: Store, image: Image, settings: Settings, reporter: Reporter) -> "Docker":
    return Docker(load(store, image, reporter), image, store.stack_folder(image.name), settings)


@dataclass(frozen=True)
class Docker(Runtime):
    tag: str
    image: Image
    stack_folder: Path
    settings: Settings
    name = "docker"

    def attach(self, request: Request) -> int:
        with self._created(request, stdin=True) as container:
            container.feed_stdin()
            container.start()
            with passing_signals(lambda number: container.kill(number.name)):
                try:
                    return container.finish(_writer(1), _writer(2))
                except BrokenPipeError:  # As in `stackbuild run … | head`.
                    return _KILLED_BY_SIGPIPE

    def capture(self, request: Request, timeout: float | None) -> Captured:
        stdout, stderr, expired = bytearray(), bytearray(), threading.Event()
        with self._created(request, stdin=False) as container:

            def expire() -> None:
                expired.set()
                container.kill("SIGKILL")

            container.start()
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

    @contextmanager
    def _created(self, request: Request, *, stdin: bool) -> Iterator["_Container"]:
        launch = plan_launch(request, self.image, self.stack_folder, self.settings)
        with session(f"run {self.image.name}") as api:
            uid, gid, groups = _account(api)
            created = api.create_container(
                self.tag,
                entrypoint=list(launch.command),
                working_dir=launch.workdir,
                environment=launch.env,
                user=f"{uid}:{gid}",
                stdin_open=stdin,
                host_config=_host_config(api, launch, groups),
            )
            container = _Container(api, created["Id"])
            try:
                files = amended_files(container.read, uid, gid, launch.env["HOME"])
                if uid == 0:
                    files[_SITE_PIP_CONF] = _installing_for_user(container.read(_SITE_PIP_CONF))
                container.write(files)
                yield container
            finally:
                with suppress(APIError):  # Usually the engine has removed it already.
                    api.remove_container(created["Id"], force=True)


def _account(api: APIClient) -> tuple[int, int, list[int]]:
    """Who to be inside, so that new files belong to the user outside."""
    if sys.platform == "linux":
        engine = api.info()
        # These engines map the container's root to the user.
        rootless = "name=rootless" in (engine.get("SecurityOptions") or ())
        if not rootless and engine.get("OperatingSystem") != "Docker Desktop":
            return os.getuid(), os.getgid(), os.getgroups()
    return 0, 0, []


def _host_config(api: APIClient, launch: Launch, groups: list[int]) -> Any:
    return api.create_host_config(
        mounts=[
            Mount(mount.target, str(mount.source), "bind", read_only=not mount.writable)
            for mount in launch.mounts
        ],
        group_add=groups,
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


class _Container:
    def __init__(self, api: APIClient, container_id: str) -> None:
        self._api = api
        self._id = container_id

    def read(self, path: str) -> bytes:
        try:
            chunks, _ = self._api.get_archive(self._id, path)
        except NotFound:
            return b""
        with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
            member = archive.getmembers()[0]
            content = archive.extractfile(member) if member.isfile() else None
            return content.read() if content else b""

    def write(self, files: dict[str, bytes]) -> None:
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for path, content in files.items():
                member = tarfile.TarInfo(path.lstrip("/"))
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        self._api.put_archive(self._id, "/", buffer.getvalue())

    def feed_stdin(self) -> None:
        # A connection of its own: on a Windows pipe, ending the input closes both directions.
        connection = self._api.attach_socket(self._id, params={"stdin": 1, "stream": 1})
        threading.Thread(target=_feed, args=(connection,), daemon=True).start()

    def start(self) -> None:
        api = self._api
        self._output = api.attach(self._id, stream=True, demux=True)
        # The wait must be in place before the container can vanish, and the SDK's own blocks.
        self._ending = api.post(
            f"{api.base_url}/v{api.api_version}/containers/{self._id}/wait",
            params={"condition": "removed"},
            stream=True,
        )
        self._ending.raise_for_status()
        api.start(self._id)

    def finish(self, write_stdout: Write, write_stderr: Write) -> int:
        # The engine cannot remove a container whose output is waiting to be read.
        with self._ending, closing(self._output):
            for stdout, stderr in self._output:
                write_stdout(stdout or b"")
                write_stderr(stderr or b"")
            return int(self._ending.json()["StatusCode"])

    def kill(self, signal_name: str) -> None:
        with suppress(APIError):  # It has just ended.
            self._api.kill(self._id, signal_name)


def _writer(descriptor: int) -> Write:
    def write(data: bytes) -> None:
        while data:
            data = data[os.write(descriptor, data) :]

    return write


def _feed(connection: Any) -> None:
    # Over a Unix socket the SDK hands out a read-only wrapper of the socket.
    channel = getattr(connection, "_sock", connection)
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            channel.sendall(data)
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)
