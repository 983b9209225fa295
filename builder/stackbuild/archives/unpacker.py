"""Writes an archive's files to this machine's disk."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from stackbuild.archives.safety import safe_join


class Unpacker:
    """Fills an empty folder. Names must be relative, and must not contain `..`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders = {""}

    def add(self, member: tarfile.TarInfo, content: Iterable[bytes]) -> None:
        """Writes one member of a tar. Devices and pipes are skipped."""
        name = safe_join("", member.name)
        if member.isdir():
            self.folder(name)
        elif member.issym():
            self.symlink(name, member.linkname)
        elif member.islnk():
            original = self._prepare(safe_join("", member.linkname))
            os.link(original, self._prepare(name), follow_symlinks=False)
        elif member.isfile():
            for _ in self.tee_file(name, content, member.mode, member.mtime):
                pass

    def folder(self, name: str) -> None:
        # Only folders made here are ever entered, so no link can lead a write elsewhere.
        if name not in self._folders:
            self._prepare(name).mkdir()
            self._folders.add(name)

    def symlink(self, name: str, target: str) -> None:
        self._prepare(name).symlink_to(target)

    def tee_file(
        self, name: str, chunks: Iterable[bytes], mode: int, mtime: float
    ) -> Iterator[bytes]:
        """Yields `chunks`, and writes each to a new file as well."""
        path = self._prepare(name)
        with path.open("xb") as file:
            for chunk in chunks:
                file.write(chunk)
                yield chunk
        # No setuid bit reaches the host, and the owner can always read.
        path.chmod(mode & 0o755 | 0o400)
        os.utime(path, (mtime, mtime))

    def _prepare(self, name: str) -> Path:
        self.folder(name.rpartition("/")[0])
        return self._root / name
