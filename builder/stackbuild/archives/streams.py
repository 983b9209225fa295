"""Adapts byte streams: turns chunks into files and back, and chooses a decompressor."""

import bz2
import io
import lzma
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, cast

import zstandard
from isal import igzip, isal_zlib

from stackbuild.archives.safety import check_size
from stackbuild.base.files import CHUNK

_InflateError = cast(type[Exception], isal_zlib.error)  # Its type stub calls it an instance.
DAMAGED_STREAM_ERRORS = (
    *(EOFError, tarfile.TarError),
    *(igzip.BadGzipFile, _InflateError, lzma.LZMAError, zstandard.ZstdError),
)

_SMALLEST_READ = 1 << 16
"""It is small, so that reading only the first entry does not fail on damage far beyond it."""


class ForwardReader(io.RawIOBase):
    """A file that can only seek forward, which is all that tarfile needs.

    `read_more` is told how many bytes are wanted. It may return any number, and none at the end.
    """

    def __init__(self, read_more: Callable[[int], bytes]) -> None:
        self._read_more = read_more
        self._current = io.BytesIO()
        self._position = 0

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yields up to `size` bytes. A chunk that is wanted whole is not copied."""
        while size > 0:
            if piece := self._current.read(size):
                size -= len(piece)
                self._position += len(piece)
                yield piece
            elif chunk := self._read_more(min(max(size, _SMALLEST_READ), CHUNK)):
                self._current = io.BytesIO(chunk)
            else:
                return

    def read(self, size: int = CHUNK, /) -> bytes:
        return b"".join(self.chunks(size))

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        if position < self._position:
            raise tarfile.ReadError("its entries are out of order")
        for _ in self.chunks(position - self._position):
            pass
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def stream_of(chunks: Iterable[bytes]) -> IO[bytes]:
    remaining = filter(None, chunks)
    return cast(IO[bytes], ForwardReader(lambda size: next(remaining, b"")))


def observe(stream: IO[bytes], on_read: Callable[[bytes], object]) -> IO[bytes]:
    """Wraps a stream so that `on_read` sees everything that is read from it."""

    def read_more(size: int) -> bytes:
        on_read(data := stream.read(size))
        return data

    return cast(IO[bytes], ForwardReader(read_more))


def limit_expansion(stream: IO[bytes], packed_size: int) -> IO[bytes]:
    """Wraps a decompressor's output so that reading fails once it is too big for `packed_size`."""
    total = 0

    def count(data: bytes) -> None:
        nonlocal total
        total += len(data)
        check_size(total, packed_size)

    return observe(stream, count)


def decompress(file: IO[bytes], name: str, size: int) -> IO[bytes]:
    """Decompresses `size` bytes by the method that ends `name`, a file name or a media type."""
    stream: Any
    match re.split(r"[.+]", name.lower())[-1]:
        case "gz" | "tgz" | "gzip":
            stream = igzip.open(file)
        case "zst" | "zstd":
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        case "bz2":
            stream = bz2.BZ2File(file)
        case "xz":
            stream = lzma.LZMAFile(file)  # noqa: SIM115
        case _:
            return file
    return limit_expansion(stream, size)
