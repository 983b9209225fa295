"""One Docker container: its files, its streams and its end."""

import io
import os
import socket
import tarfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError, NotFound

# The engine swallows the keys that detach, and its default starts with Ctrl-P: the last command.
_UNLIKELY_KEYS = "ctrl-^,ctrl-_,ctrl-^"

Write = Callable[[bytes], object]


class Container:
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

    def start(self, *, stdin: bool) -> None:
        api = self._api
        if stdin:
            # A connection of its own: on a Windows pipe, ending the input closes both directions.
            params = {"stdin": 1, "stream": 1, "detachKeys": _UNLIKELY_KEYS}
            self._input = api.attach_socket(self._id, params=params)
        self._output = api.attach(self._id, stream=True, demux=True)
        # The wait must be in place before the container can vanish, and the SDK's own blocks.
        self._ending = api.post(
            f"{api.base_url}/v{api.api_version}/containers/{self._id}/wait",
            params={"condition": "removed"},
            stream=True,
        )
        self._ending.raise_for_status()
        try:
            api.start(self._id)
        except APIError:
            self._output.close()
            self._ending.close()
            raise

    def feed_stdin(self) -> None:
        threading.Thread(target=_feed, args=(self._input,), daemon=True).start()

    def resize(self, size: os.terminal_size) -> None:
        with suppress(APIError):  # It has just ended.
            self._api.resize(self._id, size.lines, size.columns)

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

    def remove(self) -> None:
        with suppress(APIError):  # Usually the engine has removed it already.
            self._api.remove_container(self._id, force=True)


def writer(descriptor: int) -> Write:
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
