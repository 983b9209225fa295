"""Creates a Docker container, and handles its files, streams and removal."""

import io
import os
import posixpath
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from tarfile import SYMTYPE
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import LogConfig

from stackbuild.archives.gzip_writer import END_OF_TAR
from stackbuild.archives.tar import read_tar
from stackbuild.archives.tar_writer import encode_member, tar_header

# The engine swallows the keys that detach, and its default, Ctrl-P, is a shell's history key.
_UNLIKELY_KEYS = "ctrl-^,ctrl-_,ctrl-^"

Write = Callable[[bytes], object]
EngineInfo = Mapping[str, Any]
"""The output of `docker info`."""


class Container:
    def __init__(self, api: APIClient, container_id: str) -> None:
        self._api = api
        self.id = container_id
        self._connections = ExitStack()

    def read(self, path: str) -> bytes:
        try:
            chunks, _ = self._api.get_archive(self.id, path)
        except NotFound:
            return b""
        members = read_tar(io.BytesIO(b"".join(chunks)))
        return b"".join(next(members)[1])

    def make_links(self, folder: str, links: Mapping[str, str]) -> None:
        """Makes symbolic links in `folder`, which must be a volume."""
        archive = b""
        for path, target in links.items():
            header = tar_header(posixpath.relpath(path, folder), SYMTYPE, target=target)
            archive += b"".join(encode_member(header))
        self._api.put_archive(self.id, folder, archive + END_OF_TAR)

    def start(self, *, stdin: bool) -> None:
        api = self._api
        if stdin:
            # A connection of its own: on a Windows pipe, ending the input closes both directions.
            params = {"stdin": 1, "stream": 1, "detachKeys": _UNLIKELY_KEYS}
            self._input = api.attach_socket(self.id, params=params)
        self._output = api.attach(self.id, stream=True, demux=True)
        self._connections.callback(self._output.close)
        # The wait must be in place before the container can vanish, and the SDK's wait blocks.
        self._exit_reply = api.post(
            f"{api.base_url}/v{api.api_version}/containers/{self.id}/wait",
            params={"condition": "removed"},
            stream=True,
        )
        self._connections.enter_context(self._exit_reply)
        self._exit_reply.raise_for_status()
        api.start(self.id)

    def feed_stdin(self) -> None:
        threading.Thread(target=_feed, args=(self._input,), daemon=True).start()

    def resize(self, size: os.terminal_size) -> None:
        with suppress(APIError):  # It has just ended.
            self._api.resize(self.id, size.lines, size.columns)

    def output(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields pieces of stdout and stderr until the container ends."""
        for stdout, stderr in self._output:
            yield stdout or b"", stderr or b""

    def exit_code(self) -> int:
        return int(self._exit_reply.json()["StatusCode"])

    def finish(self, write_stdout: Write, write_stderr: Write) -> int:
        for stdout, stderr in self.output():
            write_stdout(stdout)
            write_stderr(stderr)
        return self.exit_code()

    def detach(self) -> None:
        self._connections.close()

    def kill(self, signal_name: str) -> None:
        with suppress(APIError):  # It has just ended.
            self._api.kill(self.id, signal_name)

    def remove(self) -> None:
        self.detach()  # The engine cannot remove a container whose output is waiting to be read.
        with suppress(APIError):  # Usually the engine has removed it already.
            self._api.remove_container(self.id, v=True, force=True)


def container_account(engine: EngineInfo) -> tuple[int, int, list[int]]:
    """Returns the user, group and extra groups that make new files belong to the host's user."""
    if sys.platform == "linux":
        # These engines map the container's root to the user.
        rootless = "name=rootless" in (engine.get("SecurityOptions") or ())
        if not rootless and engine.get("OperatingSystem") != "Docker Desktop":
            return os.getuid(), os.getgid(), os.getgroups()
    return 0, 0, []


def create_container(
    api: APIClient, engine: EngineInfo, image: str, host: dict[str, Any], **options: Any
) -> Container:
    """Creates a read-only container that runs as the user. `host` adds to its host config."""
    uid, gid, _ = container_account(engine)
    # SELinux would otherwise keep the container out of the user's folder.
    host = {**host, "security_opt": [*host.get("security_opt", ()), "label=disable"]}
    config = api.create_host_config(
        **host,
        read_only=True,  # A file written outside the mounts would be lost, so the write must fail.
        auto_remove=True,  # The container goes even if stackbuild is killed.
        log_config=LogConfig(type="none"),
    )
    created = api.create_container(image, user=f"{uid}:{gid}", host_config=config, **options)
    return Container(api, created["Id"])


def _feed(connection: Any) -> None:
    # Over a Unix socket the SDK hands out a read-only wrapper of the socket.
    channel = getattr(connection, "_sock", connection)
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            channel.sendall(data)
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)
