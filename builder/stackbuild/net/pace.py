"""Gives up on a response that arrives a few bytes at a time.

A socket's timeout starts again with every byte, so on its own it would never end such a response.
"""

import http.client
import io
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stackbuild.net.failures import TrickleError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

LEAST_BYTES = 3000
"""What must arrive during one timeout's worth of waiting. In 30 s, that is 100 bytes a second."""


class PacedResponse(http.client.HTTPResponse):
    """Watches the socket itself, so that headers and the bodies of redirects count too."""

    def __init__(
        self, sock: socket.socket, *args: Any, server: str, note: Callable[[str], None], **more: Any
    ) -> None:
        super().__init__(sock, *args, **more)
        if timeout := sock.gettimeout():
            self.fp = io.BufferedReader(_Paced(self.fp.detach(), timeout, server, note))


class _Paced(io.RawIOBase):
    def __init__(
        self, raw: io.RawIOBase, timeout: float, server: str, note: Callable[[str], None]
    ) -> None:
        self._raw = raw
        self._timeout = timeout
        self._server = server
        self._note = note
        self._has_flowed = False
        self._received = 0
        self._waited = 0.0

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw.fileno()

    def close(self) -> None:
        self._raw.close()
        super().close()

    def readinto(self, buffer: "WriteableBuffer") -> int | None:
        self._check()
        started = time.monotonic()
        count = self._raw.readinto(buffer)
        # Only waiting counts, and not a slow reader's own time or the wait for the first byte.
        if self._received:
            self._waited += time.monotonic() - started
        self._received += count or 0
        if self._received >= LEAST_BYTES:
            self._has_flowed, self._received, self._waited = True, 0, 0.0
        return count

    def _check(self) -> None:
        if self._waited < self._timeout / 3:
            return
        fact = f"{self._server} has sent only {self._received} bytes in {self._waited:.0f} s."
        if self._waited < self._timeout:
            self._note(fact)
        elif self._has_flowed:  # The link has got worse, and a new connection may do better.
            raise TimeoutError(fact)
        else:
            raise TrickleError(fact)
