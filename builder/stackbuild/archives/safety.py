"""What no archive may do, whatever its format: leave its root, or fill the disk."""

import posixpath
from collections.abc import Iterable
from typing import IO, cast

FREE_SIZE = 256 << 20
"""What an archive may unpack to however small it is."""
EXPANSION = 100
"""What each of its bytes adds to that. CUDA's packages need less than 8."""
MOST_ENTRIES = 1_000_000
LARGEST_METADATA = 64 << 20

_LONGEST_PATH, _DEEPEST_PATH = 4096, 128


class UnsafeArchiveError(ValueError):
    """Unpacking would write outside the folder that it is meant for, or without end."""


def safe_join(root: str, name: str) -> str:
    """Where an archive's entry `name` lands below `root`."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise UnsafeArchiveError(f"its entry {name!r:.200} points outside the archive")
    if len(name) > _LONGEST_PATH or len(parts) > _DEEPEST_PATH or "\0" in name:
        raise UnsafeArchiveError(f"its entry {name!r:.200} has a name that no file can have")
    return posixpath.join(root, *parts)


def check_size(unpacked: int, packed: int) -> None:
    if unpacked > (limit := FREE_SIZE + EXPANSION * packed):
        raise UnsafeArchiveError(
            f"it unpacks to more than {limit >> 20:,} MiB, the limit for {packed:,} packed bytes"
        )


def check_count(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise UnsafeArchiveError(f"it has more than {MOST_ENTRIES:,} entries")


def read_limited(chunks: Iterable[bytes]) -> bytes:
    """An entry that has to be held in memory."""
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > LARGEST_METADATA:
            raise UnsafeArchiveError(f"its metadata is over {LARGEST_METADATA >> 20} MiB")
    return bytes(content)


def limit_expansion(stream: IO[bytes], packed: int) -> IO[bytes]:
    """A decompressor's output, which ends in an error once it outgrows its `packed` bytes."""
    return cast(IO[bytes], _Bounded(stream, packed))


class _Bounded:
    def __init__(self, stream: IO[bytes], packed: int) -> None:
        self._stream = stream
        self._packed = packed
        self._position = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        check_size(self._position, self._packed)
        return data

    def seek(self, position: int) -> int:
        check_size(position, self._packed)
        self._position = self._stream.seek(position)
        return self._position

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return self._stream.seekable()
