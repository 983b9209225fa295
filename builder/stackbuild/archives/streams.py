"""A stream as the file that tarfile wants, for a reader that only goes forward."""

import bz2
import gzip
import io
import lzma
import tarfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from stackbuild.archives.safety import limit_expansion
from stackbuild.base.files import CHUNK

_LEAST = 1 << 16
"""Small, so that a reader of the first entry does not meet damage far beyond it."""


_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gz": gzip.open,
    "tgz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}


def decompress(file: IO[bytes], name: str, size: int) -> IO[bytes]:
    """The ending of `name` tells the method."""
    decompress = _DECOMPRESSORS.get(name.lower().rpartition(".")[2])
    return limit_expansion(decompress(file), size) if decompress else file


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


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
