"""Protects a folder from `rm` and `prune` while it is in use, without locking the whole store.

The system releases a hold when its process ends, even in a crash.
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
"""Windows cannot lock a folder, but it refuses to delete an open file."""


class Hold:
    """A shared lock that lasts as long as this object. Raises if the folder does not exist."""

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
    """Holds the folder that `make` returns, and calls it again if `prune` got there first."""
    while True:
        folder = make()
        with suppress(FileNotFoundError):
            return folder, Hold(folder)


@contextmanager
def lock_if_free(folder: Path) -> Iterator[bool]:
    """Yields whether the folder is free. If it is, new holds wait until the block ends."""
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
    """Yields a private temporary folder, which `prune` finds if the process is killed.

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
