"""Keeps one folder from `rm` and `prune` while it is used. The rest of the store stays free.

The system ends a hold with its process, however that ends.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stackbuild.base.files import delete

TEMPORARY_PREFIX, TEMPORARY_SUFFIX = "stackbuild-", ".scratch"
_MARKER = ".held"
"""Windows locks no folder, but lets nobody delete a file that is open."""


class Hold:
    """Lasts as long as this object. Raises FileNotFoundError if the folder is not there."""

    _descriptor: int | None = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if sys.platform == "win32":
            self._descriptor = os.open(folder / _MARKER, os.O_CREAT)
        else:
            import fcntl

            self._descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
            if not os.path.samestat(folder.stat(), os.fstat(self._descriptor)):
                raise FileNotFoundError(folder)  # It was deleted while the lock was awaited.

    def fileno(self) -> int:
        """Returns the descriptor. A process that inherits it has the hold too."""
        assert self._descriptor is not None, "the hold was released"
        return self._descriptor

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = release


def hold_folder(make: Callable[[], Path]) -> tuple[Path, Hold]:
    """The folder that `make` finds or makes. It is asked again if `prune` got there first."""
    while True:
        folder = make()
        with suppress(FileNotFoundError):
            return folder, Hold(folder)


@contextmanager
def lock_if_free(folder: Path) -> Iterator[bool]:
    """Whether nobody holds the folder. If so, whoever wants to must wait for the block's end."""
    if sys.platform == "win32":
        with suppress(PermissionError):
            (folder / _MARKER).unlink(missing_ok=True)
        yield not (folder / _MARKER).exists()
    else:
        import fcntl

        descriptor, is_free = os.open(folder, os.O_RDONLY), False
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_free = True
            yield is_free
        finally:
            os.close(descriptor)


def is_held(folder: Path) -> bool:
    with lock_if_free(folder) as is_free:
        return not is_free


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[Path]:
    """A private folder, by default in the system's place. `prune` finds it if we are killed.

    It is deleted at the end, unless something else holds it by then.
    """
    folder, hold = hold_folder(
        lambda: Path(tempfile.mkdtemp(TEMPORARY_SUFFIX, TEMPORARY_PREFIX, parent))
    )
    try:
        yield folder
    finally:
        hold.release()
        with suppress(OSError):
            if not is_held(folder):
                delete(folder)
