"""Keeps one unpacked root from `rm` while a stack runs in it. The rest of the store stays free."""

import os
import sys
from collections.abc import Callable
from pathlib import Path


class Hold:
    """Lasts as long as this object. Raises FileNotFoundError if the folder is not there."""

    _descriptor: int | None = None

    def __init__(self, folder: Path) -> None:
        if sys.platform != "win32":
            import fcntl

            self._descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)
        folder.stat()  # It may have been deleted while the lock was awaited.

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)


def unless_held(folder: Path, delete: Callable[[Path], None]) -> None:
    if sys.platform == "win32":  # No stack runs in a root there.
        return delete(folder)
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    else:
        return delete(folder)
    finally:
        os.close(descriptor)
