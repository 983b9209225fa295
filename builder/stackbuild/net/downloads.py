"""A lock's files, fetched once from whichever mirror has them and kept by hash."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import filelock

from stackbuild.errors import FREE_SPACE, InputError, StackbuildError
from stackbuild.files import move_into_place, scratch, sha256_of
from stackbuild.lock.model import LockedFile
from stackbuild.net.client import Client
from stackbuild.net.failures import FetchError, every_mirror_failed
from stackbuild.net.mirrors import SNAPSHOT_VARIABLE, VARIABLES, Mirrors, checked_address
from stackbuild.net.simple_index import find_file
from stackbuild.net.transfer import Transfer
from stackbuild.progress import Advance, Reporter
from stackbuild.settings import Settings
from stackbuild.settings_file import named

T = TypeVar("T")

_POLL_SECONDS = 0.1


class Downloads:
    """Safe to share between threads, and to run beside other processes on one cache."""

    def __init__(
        self,
        settings: Settings,
        mirrors: Mirrors,
        reporter: Reporter,
        *,
        index: str | None = None,
        wheels_folder: Path | None = None,
        debian_snapshot: str | None = None,
    ) -> None:
        self.settings = settings
        self._client = Client(settings, reporter)
        self._folder = settings.cache / "downloads"
        self._unfinished = settings.cache / "unfinished"
        self._mirrors = mirrors
        self._reporter = reporter
        self._index = index
        self._wheels_folder = wheels_folder
        self._debian_snapshot = debian_snapshot
        self._checked: set[str] = set()

    def has(self, file: LockedFile) -> bool:
        """Whether the cache holds it. This is cheap: the hash is left to `get`."""
        path = self._folder / file.sha256
        return path.is_file() and path.stat().st_size == file.size

    def draft(self, file: LockedFile) -> Path:
        """Where it grows while it is being downloaded."""
        return self._unfinished / file.sha256

    def lacking(self, file: LockedFile) -> int:
        """The bytes of it that are still to come."""
        if self.has(file):
            return 0
        with suppress(OSError):
            return max(file.size - self.draft(file).stat().st_size, 0)
        return file.size

    def get(self, file: LockedFile) -> Path:
        """The file, with its hash checked. The path's name is that hash."""
        try:
            if not self.has_intact(file):
                self._add(file)
        except OSError as error:
            raise StackbuildError(
                "cache-unwritable",
                f"Cannot save {file.filename} in {self._folder}: {error.strerror}.",
                FREE_SPACE,
            ) from None
        return self._folder / file.sha256

    def take(self, file: LockedFile, source: Path) -> None:
        """Copies `source` into the cache, unless it turns out not to be the file."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with scratch(self._unfinished) as copy:
            shutil.copyfile(source, copy)
            if sha256_of(copy) == file.sha256:
                move_into_place(copy, self._folder / file.sha256)
                self._checked.add(file.sha256)
        with sole_use(self.draft(file), lambda byte_count: None):
            self.draft(file).unlink(missing_ok=True)

    def address(self, file: LockedFile) -> str:
        """On the best mirror. For a wheel, that takes a look at the index."""
        return self._from_any_mirror(file, str)

    def has_intact(self, file: LockedFile) -> bool:
        if not self.has(file):
            return False
        if file.sha256 not in self._checked:
            if sha256_of(self._folder / file.sha256) != file.sha256:
                return False
            self._checked.add(file.sha256)
        return True

    def _add(self, file: LockedFile) -> None:
        if file.source != "local" and self._client.settings.offline:
            raise StackbuildError(
                "offline",
                f"{file.filename} is not in the download cache.",
                "Run this once without --offline, or bring the files that `stackbuild fetch` saves"
                " on another machine, and add --from FOLDER.",
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        self._unfinished.mkdir(exist_ok=True)
        draft = self.draft(file)
        with self._reporter.task(file.filename, file.size) as advance, sole_use(draft, advance):
            if self.has_intact(file):  # Whoever we waited for has fetched it.
                advance(file.size)
                return
            if file.source == "local":
                self._copy_local(file, draft)
                advance(file.size)
            else:
                transfer = Transfer(self._client, file, draft, advance, self._client.pause)
                download = partial(self._from_any_mirror, file, transfer.complete_from)
                self._client.outwait(download, lambda: transfer.furthest)
            move_into_place(draft, self._folder / file.sha256)
            self._checked.add(file.sha256)

    def _copy_local(self, file: LockedFile, draft: Path) -> None:
        hint = "Keep the .wheels folder beside its lock, or lock the recipe again."
        if not self._wheels_folder or not (self._wheels_folder / file.filename).is_file():
            place = self._wheels_folder or "the stack's .wheels folder"
            raise InputError("not-found", f"{file.filename} is missing from {place}.", hint)
        wheel = self._wheels_folder / file.filename
        shutil.copyfile(wheel, draft)
        if sha256_of(draft) != file.sha256:
            draft.unlink()
            raise InputError("hash-mismatch", f"{wheel} has changed since it was locked.", hint)

    def _from_any_mirror(self, file: LockedFile, use: Callable[[str], T]) -> T:
        failures = []
        for root in self._roots(file):
            try:
                return use(self._address(file, root))
            except FetchError as failure:
                failures.append(failure)
        raise every_mirror_failed(file.filename, failures, _hint_when_missing(file))

    def _roots(self, file: LockedFile) -> tuple[str, ...]:
        match file.source:
            case "debian" | "debian-security":
                return self._mirrors.debian_roots(file.source, self._debian_snapshot)
            case "conda":
                return self._mirrors.conda
            case "pypi":
                return self._mirrors.pypi
        if not self._index:
            raise InputError(
                "no-index",
                f"{file.filename} comes from an extra wheel index, and none is named.",
                "Build from the recipe that has the `index:` key.",
            )
        return (checked_address(self._index, "The recipe's `index:`"),)

    def _address(self, file: LockedFile, root: str) -> str:
        if file.source in ("pypi", "index"):
            return find_file(self._client, root, file.name, file.filename)
        return f"{root}/{quote(file.path)}"


@contextmanager
def sole_use(draft: Path, advance: Advance) -> Iterator[None]:
    lock = filelock.FileLock(draft.with_suffix(".lock"))
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except filelock.Timeout:
            advance(0)  # Lets Ctrl-C through while someone else downloads.
            time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _hint_when_missing(file: LockedFile) -> str:
    if file.source == "index":
        return "Check the recipe's `index:`, or lock the recipe again."
    hint = (
        f"Lock the recipe again, or name a mirror that has it in {named(VARIABLES[file.source])}."
    )
    if file.source.startswith("debian"):
        hint += f"\nFiles that Debian has replaced stay on a snapshot: {named(SNAPSHOT_VARIABLE)}."
    return hint
