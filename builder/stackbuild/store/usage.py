"""Disk use as `du` counts it: in blocks, and a file with several hard links once."""

import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stackbuild.model.image import Image
from stackbuild.store.garbage import blobs_of, trees_of
from stackbuild.store.store import Store

File = tuple[int, int]
"""Device and inode."""


class Sizes:
    """Reads each tree once. What vanishes meanwhile, as a build's drafts do, counts for nothing."""

    def __init__(self) -> None:
        self._bytes: dict[File, int] = {}
        self._links: dict[File, int] = {}
        self._trees: dict[Path, list[File]] = {}

    def files(self, paths: Iterable[Path]) -> Counter[File]:
        """With the number of links to each that lie in `paths`."""
        found: Counter[File] = Counter()
        for path in set(paths):
            if path not in self._trees:
                self._trees[path] = list(self._tree(path))
            found.update(self._trees[path])
        return found

    def of(self, files: Iterable[File]) -> int:
        return sum(self._bytes[file] for file in files)

    def freed_by(self, paths: Iterable[Path]) -> int:
        """A file goes with its last link."""
        return self.of(f for f, links in self.files(paths).items() if links >= self._links[f])

    def _tree(self, top: Path) -> Iterator[File]:
        try:
            status = top.lstat()
        except OSError:
            return
        yield self._noted(status)
        folders = [str(top)] if stat.S_ISDIR(status.st_mode) else []
        while folders:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    # A root is links to files that have been seen, and listing it tells which.
                    file = status.st_dev, entry.inode()
                    yield file if file in self._bytes else self._noted(os.lstat(entry))
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)

    def _noted(self, status: os.stat_result) -> File:
        file, blocks = (status.st_dev, status.st_ino), getattr(status, "st_blocks", None)
        self._bytes[file] = status.st_size if blocks is None else blocks * 512
        self._links[file] = 1 if stat.S_ISDIR(status.st_mode) else status.st_nlink
        return file


@dataclass(frozen=True)
class Usage:
    image: Image
    disk: int
    shared: int
    """The part that another image has too."""

    @property
    def frees(self) -> int:
        return self.disk - self.shared


def usage_of(store: Store, images: Sequence[Image], sizes: Sizes) -> tuple[list[Usage], int]:
    """Each image's, and that of them all."""
    owned = [sizes.files([*blobs_of(store, x), *trees_of(store, x)]).keys() for x in images]
    owners = Counter(file for files in owned for file in files)
    each = [
        Usage(image, sizes.of(files), sizes.of(file for file in files if owners[file] > 1))
        for image, files in zip(images, owned, strict=True)
    ]
    return each, sizes.of(owners)
