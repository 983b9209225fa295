"""A stream as the file that tarfile wants, for a reader that only goes forward."""

import io
import tarfile
from collections.abc import Callable, Iterator

from stackbuild.base.files import CHUNK

_LEAST = 1 << 16
"""Small, so that a reader of the first entry does not meet damage far beyond it."""


class Forward:
    def __init__(self, more: Callable[[int], bytes]) -> None:
        """`more` is told how much is wanted, and may give any amount. Nothing is the end."""
        self._more = more
        self._current = io.BytesIO()
        self._position = 0

    def pieces(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes, or as many as are left. A whole chunk passes with no copy."""
        while size > 0:
            if piece := self._current.read(size):
                size -= len(piece)
                self._position += len(piece)
                yield piece
            elif chunk := self._more(min(max(size, _LEAST), CHUNK)):
                self._current = io.BytesIO(chunk)
            else:
                return

    def read(self, size: int) -> bytes:
        return b"".join(self.pieces(size))

    def seek(self, position: int) -> int:
        if position < self._position:
            raise tarfile.ReadError("its entries are out of order")
        for _ in self.pieces(position - self._position):
            pass
        return self._position

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True
