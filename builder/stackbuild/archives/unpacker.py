"""Writes an archive's files to this machine's disk."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path


class Unpacker:
    """Fills an empty folder. Names must be relative, and must not contain `..`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders = {""}

    def folder(self, name: str) -> None:
        # Only folders made here are ever entered, so no link can lead a write elsewhere.
        if name not in self._folders:
            self._prepare(name).mkdir()
            self._folders.add(name)

    def symlink(self, name: str, target: str) -> None:
        self._prepare(name).symlink_to(target)

    def hard_link(self, name: str, original: str) -> None:
        os.link(self._prepare(original), self._prepare(name), follow_symlinks=False)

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

    def file(self, name: str, chunks: Iterable[bytes], mode: int, mtime: float) -> None:
        for _ in self.tee_file(name, chunks, mode, mtime):
            pass

    def _prepare(self, name: str) -> Path:
        self.folder(name.rpartition("/")[0])
        return self._root / name
