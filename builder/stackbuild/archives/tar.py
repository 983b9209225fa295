"""Read a tar in one forward pass, and keep its names inside their root."""

import posixpath
import tarfile
from collections.abc import Iterator
from typing import IO

from stackbuild.files import CHUNK

Member = tuple[tarfile.TarInfo, Iterator[bytes]]
"""A header and its content, which is gone once the next member is asked for."""


class UnsafeArchiveError(ValueError):
    """An archive's entry would land outside the folder that it is unpacked into."""


def inside(root: str, name: str) -> str:
    """Where an archive's entry `name` lands below `root`."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise UnsafeArchiveError(f"its entry {name!r} points outside the archive")
    return posixpath.join(root, *parts)


def read_tar(stream: IO[bytes]) -> Iterator[Member]:
    with tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 16, encoding="utf-8") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            yield member, chunks_of(content) if content else iter(())


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")
