"""Write a layer's tar, with everything that could vary between machines held fixed."""

import posixpath
import tarfile
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

from isal import isal_zlib

from stackbuild.archives.safety import UnsafeArchiveError
from stackbuild.archives.unpacker import Unpacker
from stackbuild.base.progress import Advance

MTIME = 946_684_800
"""2000-01-01. Not 0, since zip, and so `pip wheel`, refuses dates before 1980."""
_MOST_LINKS = 40
"""Linux follows no more in one path."""


class Sink(Protocol):
    def write(self, data: bytes, /) -> object: ...


class ListedFile(NamedTuple):
    """Who put a file or link in a layer, and enough to tell whether another's is the same."""

    owner: str
    checksum: int
    target: str = ""
    """The absolute path that a link points to. It is empty for a file."""


class LayerWriter:
    """Takes absolute paths, adds their parents, and keeps the first entry for each path."""

    def __init__(
        self,
        sink: Sink,
        advance: Advance,
        omit: Collection[str] = (),
        unpacker: Unpacker | None = None,
    ) -> None:
        """`unpacker` receives what unpacking the tar would give it."""
        self.owner = ""
        self.links_to_follow: dict[str, str] = {}
        """Links and their absolute targets. Entries below a link are written below its target."""
        self.listing: dict[str, ListedFile] = {}
        self.left_out: list[tuple[str, ListedFile]] = []
        self._sink = sink
        self._advance = advance
        self._omit = omit
        self._unpacker = unpacker
        self.folders = {"/"}

    def folder(self, path: str, mode: int = 0o755, ids: tuple[int, int] = (0, 0)) -> None:
        if path in self.listing:
            raise not_a_folder_error(path)
        if path not in self.folders:
            self._header(path, tarfile.DIRTYPE, mode, ids)
            self.folders.add(path)
            if self._unpacker:
                self._unpacker.folder(path[1:])

    def symlink(self, path: str, target: str) -> None:
        path = self.real_path(path)
        keep = self._is_free(path)
        if keep:
            self._header(path, tarfile.SYMTYPE, 0o777, target=target)
            if self._unpacker:
                self._unpacker.symlink(path[1:], target)
        checksum = isal_zlib.crc32(target.encode(errors="surrogateescape"))
        absolute = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        self._record(path, ListedFile(self.owner, checksum, absolute), keep)

    def file(
        self,
        path: str,
        size: int,
        chunks: Iterable[bytes],
        mode: int = 0o644,
        ids: tuple[int, int] = (0, 0),
    ) -> None:
        path = self.real_path(path)
        keep = self._is_free(path)
        if keep:
            self._header(path, tarfile.REGTYPE, mode, ids, size=size)
            if self._unpacker:
                chunks = self._unpacker.copying(path[1:], chunks, mode, MTIME)
        checksum = written = 0
        for chunk in chunks:
            checksum = isal_zlib.crc32(chunk, checksum)
            written += len(chunk)
            self._advance(len(chunk))
            if keep:
                self._sink.write(chunk)
        if written != size:
            raise EOFError(f"{path} holds {written} bytes where {size} were announced")
        if keep:
            self._sink.write(bytes(-size % tarfile.BLOCKSIZE))
        self._record(path, ListedFile(self.owner, checksum), keep)

    def small_file(self, path: str, content: bytes, mode: int = 0o644) -> None:
        self.file(path, len(content), [content], mode)

    def copy_link(self, member: tarfile.TarInfo, path: str, place: Callable[[str], str]) -> None:
        """Hard links become symbolic, so that they survive their target losing a collision."""
        if member.issym():
            self.symlink(path, member.linkname)
        else:
            folder = posixpath.dirname(self.real_path(path))
            self.symlink(path, posixpath.relpath(self.real_path(place(member.linkname)), folder))

    def real_path(self, path: str) -> str:
        """Returns where an entry for `path` is written, with the links above it followed."""
        if not self.links_to_follow:
            return path
        folder, name = posixpath.split(path)
        return posixpath.join(follow_links(folder, self.links_to_follow), name)

    def close(self) -> None:
        self._sink.write(bytes(2 * tarfile.BLOCKSIZE))

    def _is_free(self, path: str) -> bool:
        if path in self.listing or path in self.folders or path in self._omit:
            return False
        if posixpath.dirname(path) in self.folders:
            return True
        # Below another package's link or file, it is left for the plan to settle.
        above = (self.listing[x] for x in with_parents(path) if x in self.listing)
        return all(listed.owner == self.owner for listed in above)

    def _record(self, path: str, listed: ListedFile, kept: bool) -> None:
        if kept:
            self.listing[path] = listed
        else:
            self.left_out.append((path, listed))

    def _header(
        self,
        path: str,
        kind: bytes,
        mode: int,
        ids: tuple[int, int] = (0, 0),
        *,
        size: int = 0,
        target: str = "",
    ) -> None:
        self.folder(posixpath.dirname(path))
        info = tarfile.TarInfo(path[1:])
        info.type, info.mode, info.size, info.linkname, info.mtime = kind, mode, size, target, MTIME
        info.uid, info.gid = ids
        self._sink.write(info.tobuf(tarfile.PAX_FORMAT, "utf-8"))


def with_parents(path: str) -> list[str]:
    """Lists the folders above `path` from the top down, without the root, and then `path`."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]


def follow_links(path: str, links: Mapping[str, str]) -> str:
    """Returns `path` with each of `links` in it replaced by its target."""
    for _ in range(_MOST_LINKS):
        if not (link := next((x for x in with_parents(path) if x in links), None)):
            return path
        path = "/" + (links[link] + path.removeprefix(link)).lstrip("/")
    raise UnsafeArchiveError(f"it uses {link} as a folder, which is a link in a loop")


def not_a_folder_error(path: str) -> UnsafeArchiveError:
    return UnsafeArchiveError(f"it uses {path} as a folder, which is a link or a file")
