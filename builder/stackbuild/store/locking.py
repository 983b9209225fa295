"""Locks the store: any number of commands can use it, or one can free space in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.base.errors import FREE_SPACE, StackbuildError

if TYPE_CHECKING:
    import filelock  # Imported where it is used: it is slow to load, and `run` takes no lock.


@contextmanager
def shared(path: Path) -> Iterator[None]:
    with _open_lock(path) as lock, lock.read_lock():
        yield


@contextmanager
def try_exclusive(path: Path) -> Iterator[bool]:
    import filelock

    with _open_lock(path) as lock, ExitStack() as locked:
        try:
            locked.enter_context(lock.write_lock(blocking=False))
            is_locked = True
        except filelock.Timeout:
            is_locked = False
        yield is_locked


@contextmanager
def _open_lock(path: Path) -> Iterator["filelock.ReadWriteLock"]:
    import sqlite3

    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield filelock.ReadWriteLock(path)
    except sqlite3.Error as error:
        if "disk is full" in str(error):
            raise StackbuildError("disk-full", "The disk is full.", FREE_SPACE) from error
        raise StackbuildError(
            "store-unusable",
            f"Cannot lock {path}: {error}.",
            "Delete that file, or set STACKBUILD_HOME to a writable folder on a local disk.",
        ) from error
