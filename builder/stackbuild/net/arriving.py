"""Read a file while it is being downloaded, and learn afterwards whether that read true."""

import hashlib
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from stackbuild.base.progress import Advance
from stackbuild.base.workers import POLL_SECONDS, wait_for


class Arriving:
    """Nothing that is made of its bytes may be kept or run until `confirm` has returned."""

    def __init__(self, draft: Path, arrival: Future[Path], advance: Advance) -> None:
        """`draft` grows, and may start over. `arrival` is the whole file, with its hash checked."""
        self._draft = draft
        self._arrival = arrival
        self._advance = advance
        self._position = 0
        self._unchecked: list[tuple[int, int, bytes]] = []

    def read(self, size: int) -> bytes:
        data = self._early(size) or _span(self._arrival.result(), self._position, size)
        self._position += len(data)
        return data

    def seek(self, position: int) -> int:
        self._position = position
        return position

    def seekable(self) -> bool:
        return True

    def confirm(self) -> None:
        """Waits for the whole file, and raises unless it holds all that was read."""
        path = wait_for(self._arrival)
        for start, size, digest in self._unchecked:
            if hashlib.sha256(_span(path, start, size)).digest() != digest:
                raise ValueError("what was read ahead of the hash is not the file's")

    def _early(self, size: int) -> bytes | None:
        """The next bytes from the draft, or None once the download has ended."""
        while not self._arrival.done():
            with suppress(OSError):  # There is no draft yet, or no longer.
                if len(data := _span(self._draft, self._position, size)) == size:
                    self._unchecked.append((self._position, size, hashlib.sha256(data).digest()))
                    return data
            self._advance(0)
            wait([self._arrival], POLL_SECONDS)
        return None


def _span(path: Path, start: int, size: int) -> bytes:
    """Opens the file for a moment only, as Windows moves none that is open."""
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)
