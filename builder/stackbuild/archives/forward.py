"""Chunks as the file that tarfile wants, for a reader that only goes forward."""

import io
import tarfile
from collections.abc import Iterator


class Forward:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current = io.BytesIO()
        self._position = 0

    def pieces(self, size: int) -> Iterator[bytes]:
        """The next `size` bytes, or as many as are left. A whole chunk passes with no copy."""
        while size > 0:
            if piece := self._current.read(size):
                size -= len(piece)
                self._position += len(piece)
                yield piece
            elif chunk := next(self._chunks, b""):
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
