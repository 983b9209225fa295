"""Reads tar archives, and refuses names, links and headers that would be unsafe to unpack."""

import posixpath
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from stackbuild.archives.safety import UnsafeArchiveError, check_count, check_size, safe_join
from stackbuild.archives.streams import ForwardReader, chunks_of

Member = tuple[tarfile.TarInfo, Iterator[bytes]]
"""A header and its content, which must be read before the next member."""

_LARGEST_HEADER = 1 << 20
_LATEST_MTIME = 1 << 40


def read_tar(stream: IO[bytes]) -> Iterator[Member]:
    """Yields the members of an uncompressed tar, in one pass.

    The caller decompresses it, because tarfile does not limit the memory that this takes.
    """
    source = ForwardReader(stream.read)
    with tarfile.TarFile(fileobj=source, encoding="utf-8", tarinfo=_Header) as tar:
        for member in checked_members(tar):
            if member.issparse():
                yield member, chunks_of(cast(IO[bytes], tar.extractfile(member)))
            else:
                yield member, _content(member, source) if member.isfile() else iter(())


def open_tar_file(path: Path) -> tarfile.TarFile:
    """Opens a tar for reading in any order. List its members with `checked_members`."""
    return tarfile.open(path, encoding="utf-8", tarinfo=_Header)


def _content(member: tarfile.TarInfo, source: ForwardReader) -> Iterator[bytes]:
    """Reads a file's content directly, as tarfile would copy each byte several times."""
    source.seek(member.offset_data)
    yield from source.chunks(member.size)
    if source.tell() != member.offset_data + member.size:
        raise tarfile.ReadError("unexpected end of data")


def checked_members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Yields the members, and raises UnsafeArchiveError at one that could leave the root.

    An absolute symbolic link is allowed: it means a path in the image, and is not followed.
    """
    files: set[str] = set()
    links: set[str] = set()
    sparse_size = 0
    for count, member in enumerate(archive, start=1):
        check_count(count)
        path = safe_join("", member.name)
        if member.issparse():  # Its holes are in no stream, so nothing else counts them.
            check_size(sparse_size := sparse_size + member.size, 0)
        if link := _link_above(path, links):
            raise UnsafeArchiveError(f"its entry {path!r:.200} is behind the link {link!r:.200}")
        if member.issym():
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.linkname))
            if f"{target}/".startswith("../") or "\0" in member.linkname:
                raise UnsafeArchiveError(f"its link {path!r:.200} points outside the archive")
            links.add(path)
        elif member.islnk():
            if (original := safe_join("", member.linkname)) not in files:
                raise UnsafeArchiveError(f"its hard link {path!r:.200} points to no file in it")
            if original in links:
                links.add(path)
        if not member.isdir():
            files.add(path)
        yield member


def _link_above(path: str, links: set[str]) -> str:
    while path and (path := path.rpartition("/")[0]) not in links:
        pass
    return path


class _Header(tarfile.TarInfo):
    """A header with limits, as tarfile reads a name or a pax header of any size into memory."""

    __slots__ = ()

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Checks each header, through the hook that tarfile documents for subclasses."""
        if self.size < 0 or (self.size > _LARGEST_HEADER and not self.isfile()):
            raise UnsafeArchiveError(f"one of its headers claims {self.size:,} bytes")
        try:
            member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        except UnsafeArchiveError:
            raise
        except (ValueError, IndexError, RecursionError):
            raise tarfile.ReadError("a header is damaged") from None
        if member.size < 0 or not abs(member.mtime) < _LATEST_MTIME:
            raise tarfile.ReadError("a header is damaged")
        return member
