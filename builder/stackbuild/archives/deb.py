"""Reads Debian packages."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from debian.arfile import ArFile

from stackbuild.archives.streams import chunks_of, decompress, stream_of
from stackbuild.archives.tar import Member, read_tar


def deb_members(deb: Path, part: str) -> Iterator[Member]:
    """Yields the members of `control.tar` or `data.tar`."""
    with deb.open("rb") as file:
        for packed in ArFile(fileobj=file):
            if packed.name.startswith(part):
                stream = stream_of(chunks_of(cast(IO[bytes], packed)))  # igzip needs `readinto`.
                yield from read_tar(decompress(stream, packed.name, packed.size))
