"""Reads parts of a file on a server, so that one member of a zip costs only a few requests."""

import io
from http import HTTPStatus
from typing import Any

import requests

from stackbuild.net.client import Client, buffer_body


class NoRangesError(Exception):
    """The server sends only whole files."""


class RemoteFile(io.RawIOBase):
    def __init__(self, client: Client, url: str, size: int) -> None:
        self._client = client
        self._url = url
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        count = min(len(view), self._size - self._position)
        if count <= 0:
            return 0
        span = f"bytes={self._position}-{self._position + count - 1}"
        headers = {"Range": span, "Accept-Encoding": "identity"}
        part = self._client.read(self._url, _read_range, headers)[:count]
        view[: len(part)] = part
        self._position += len(part)
        return len(part)


def _read_range(response: requests.Response) -> bytes:
    if response.status_code != HTTPStatus.PARTIAL_CONTENT:
        raise NoRangesError
    return buffer_body(response).content
