"""The store's lock: any number of commands use it, or one frees space in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.base.errors import FREE_SPACE, StackbuildError

if TYPE_CHECKING:
    import filelock  # Imported where it is used: it is slow to load, and `run` takes no lock.


@contextmanager
def in_use(home: Path) -> Iterator[None]:
    with _users(home) as users, users.read_lock():
        yield


@contextmanager
def alone(home: Path) -> Iterator[bool]:
    import filelock

    with _users(home) as users, ExitStack() as locked:
        try:
            locked.enter_context(users.write_lock(blocking=False))
            is_alone = True
        except filelock.Timeout:
            is_alone = False
        yield is_alone


@contextmanager
def _users(home: Path) -> Iterator["filelock.ReadWriteLock"]:
    import sqlite3

    import filelock

    home.mkdir(parents=True, exist_ok=True)
    path = home / "users.lock"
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
