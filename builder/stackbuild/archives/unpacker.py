"""Put a layer's files on this machine's disk."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path


class Unpacker:
    """Fills an empty folder. Names are relative, and the caller has kept `..` out of them."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders = {""}

    def folder(self, name: str) -> None:
        # Only folders made here are ever entered, so no link can lead a write elsewhere.
        if name not in self._folders:
            self._place(name).mkdir()
            self._folders.add(name)

    def symlink(self, name: str, target: str) -> None:
        self._place(name).symlink_to(target)

    def hard_link(self, name: str, original: str) -> None:
        os.link(self._place(original), self._place(name), follow_symlinks=False)

    def copying(
        self, name: str, chunks: Iterable[bytes], mode: int, mtime: float
    ) -> Iterator[bytes]:
        """Passes `chunks` on, and writes them to a new file as they go by."""
        path = self._place(name)
        with path.open("xb") as file:
            for chunk in chunks:
                file.write(chunk)
                yield chunk
        # No setuid bit reaches the host, and the owner can always read.
        path.chmod(mode & 0o755 | 0o400)
        os.utime(path, (mtime, mtime))

    def file(self, name: str, chunks: Iterable[bytes], mode: int, mtime: float) -> None:
        for _ in self.copying(name, chunks, mode, mtime):
            pass

    def _place(self, name: str) -> Path:
        self.folder(name.rpartition("/")[0])
        return self._root / name
