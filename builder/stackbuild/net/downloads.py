"""A lock's files, fetched once and kept by hash."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from stackbuild.base.errors import FREE_SPACE, InputError, StackbuildError
from stackbuild.base.files import move_into_place, scratch_path, sha256_of
from stackbuild.base.folders import CacheFolders
from stackbuild.base.progress import Advance, Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.lock import LockedFile
from stackbuild.net.mirrors import Mirrors

if TYPE_CHECKING:
    from stackbuild.net.fetcher import Fetcher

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
        self._folder = CacheFolders(settings.cache).downloads
        self._unfinished = CacheFolders(settings.cache).unfinished
        self._mirrors = mirrors
        self._reporter = reporter
        self._index = index
        self._wheels_folder = wheels_folder
        self._debian_snapshot = debian_snapshot
        self._checked: set[str] = set()
        self._guard = threading.Lock()
        self._shared: Fetcher | None = None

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
        with scratch_path(self._unfinished) as copy:
            shutil.copyfile(source, copy)
            if sha256_of(copy) == file.sha256:
                self._keep(copy, file)
        with sole_use(self.draft(file), lambda byte_count: None):
            self.draft(file).unlink(missing_ok=True)

    def address(self, file: LockedFile) -> str:
        """On the best mirror. For a wheel, that takes a look at the index."""
        return self._fetcher().address(file)

    def has_intact(self, file: LockedFile) -> bool:
        if not self.has(file):
            return False
        if file.sha256 not in self._checked:
            if sha256_of(self._folder / file.sha256) != file.sha256:
                return False
            self._checked.add(file.sha256)
        return True

    def _fetcher(self) -> "Fetcher":
        from stackbuild.net.fetcher import Fetcher  # Slow to load, and a full cache needs none.

        with self._guard:  # One for all threads, so that they learn of a dead server together.
            self._shared = self._shared or Fetcher(
                self.settings, self._mirrors, self._reporter, self._index, self._debian_snapshot
            )
            return self._shared

    def _add(self, file: LockedFile) -> None:
        if file.source != "local" and self.settings.offline:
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
                self._fetcher().complete(file, draft, advance)
            self._keep(draft, file)

    def _keep(self, draft: Path, file: LockedFile) -> None:
        # It need not survive a power cut, as each command checks its hash before using it.
        move_into_place(draft, self._folder / file.sha256, durable=False)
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
