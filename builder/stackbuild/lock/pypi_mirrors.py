"""Which of PyPI's mirrors a lock draws on: the best alone, until it falls short."""

import re
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

from pypi_simple import DistributionPackage

from stackbuild.errors import StackbuildError
from stackbuild.lock.index_pages import files_on, greet, text_of
from stackbuild.net.client import Client
from stackbuild.net.failures import FetchError, every_mirror_failed, of_one_mirror
from stackbuild.net.mirrors import VARIABLES, redact
from stackbuild.progress import Reporter
from stackbuild.settings_file import named

_DATED = "upload-time"


@dataclass(frozen=True)
class Namesake:
    """A later mirror's project that shares no file with an earlier one's of the same name."""

    project: str
    owner: str
    mirror: str
    versions: frozenset[str]
    """Those that the owner lacks."""


class PypiMirrors:
    """uv asks every index that it is given about every name, and fails if any of them does."""

    def __init__(
        self, client: Client, addresses: Sequence[str], reporter: Reporter, *, needs_dates: bool
    ) -> None:
        self._client = client
        self._addresses = addresses
        self._needs_dates = needs_dates
        self._unasked = list(addresses)
        self._undated: list[str] = []
        self._silent: dict[str, FetchError] = {}
        self._set_aside: dict[str, StackbuildError] = {}
        self._text = cache(self._read_text)
        self.warn_once = cache(reporter.warn)
        self._changing = threading.RLock()
        self.in_use: list[str] = []

        while self._unasked and not self.in_use:
            self._greet_next()
        self.in_use = self.in_use or self._undated[:1]
        if not self.in_use:
            hint = f"Name another in {named(VARIABLES['pypi'])}."
            raise every_mirror_failed("the Python package index", [*self._silent.values()], hint)
        self._tell_of_silent()

    def widen(self) -> bool:
        """Takes in the rest. False if that adds none."""
        with self._changing:
            before = len(self.in_use)
            while self._unasked:
                self._greet_next()
            self._tell_of_silent()
            return len(self.in_use) > before

    def set_aside(self, mirror: str, failure: StackbuildError) -> bool:
        """False if no other can take its place."""
        with self._changing:
            self.widen()
            if not (others := [other for other in self.in_use if other != mirror]):
                return False
            if mirror in self.in_use:
                self.warn_once(f"Locking without {redact(mirror)}. {failure.message}")
            self.in_use, self._set_aside[mirror] = others, failure
            return True

    def serving(self, url: str, extra: str | None) -> str | None:
        """The mirror that `url` is of, or the best if that cannot be told. None for `extra`'s."""

        def shared_parts(index: str) -> int:
            pairs = zip(redact(index).split("/"), url.split("/"), strict=False)
            return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

        nearest = max(filter(None, (*self.in_use, extra)), key=shared_parts)
        return nearest if nearest in self.in_use else None

    def without_dates(self, project: str) -> str | None:
        return next(
            (m for m, text in self._listing(project, self.in_use) if _DATED not in text), None
        )

    def files_of(self, project: str) -> list[DistributionPackage]:
        """From them all. Where two have one name, the better mirror's."""
        files: dict[str, DistributionPackage] = {}
        for mirror in self.in_use.copy():
            try:
                for file in files_on(self._client, mirror, project):
                    files.setdefault(file.filename, file)
            except FetchError as failure:
                if not self.set_aside(mirror, failure):
                    raise
        return list(files.values())

    def namesake(self, project: str, marks: Collection[str]) -> Namesake | None:
        """`marks` are the hashes, or failing those the names, of the files that uv chose."""
        if self.in_use == [self._addresses[0]]:
            return None
        asked = [m for m in self._addresses if m not in self._silent and m not in self._unasked]
        owner = None
        for mirror, text in self._listing(project, asked):
            if any(mark in text for mark in marks):
                return self._compared(project, owner, mirror) if owner else None
            owner = owner or mirror
        return None

    def _compared(self, project: str, owner: str, mirror: str) -> Namesake | None:
        own, other = (files_on(self._client, index, project) for index in (owner, mirror))
        hashes = {file.filename: file.digests.get("sha256") for file in own}
        for file in other:
            if file.filename in hashes and hashes[file.filename] in (
                None,
                file.digests.get("sha256"),
            ):
                return None
        if owner not in self.in_use:
            if (failure := self._set_aside.get(owner)) and failure.code != "no-upload-dates":
                raise failure
            raise StackbuildError(
                "no-upload-dates",
                f"{redact(owner)} has a {project} of its own, but gives no upload dates.",
                "Name that address in the recipe's `index:`, which has no period.",
            )
        versions = {file.version for file in other} - {file.version for file in own}
        return Namesake(project, redact(owner), redact(mirror), frozenset(filter(None, versions)))

    def _listing(self, project: str, mirrors: Sequence[str]) -> Iterator[tuple[str, str]]:
        for mirror in mirrors:
            if re.search(r"\.(whl|zip|tar\.\w+)\b", text := self._text(mirror, project)):
                yield mirror, text

    def _read_text(self, mirror: str, project: str) -> str:
        try:
            return text_of(self._client, mirror, project)
        except FetchError as failure:  # uv takes a refused login for an absent project.
            self._silent[mirror] = failure
            self._tell_of_silent()
            return ""

    def _greet_next(self) -> None:
        mirror = self._unasked.pop(0)
        try:
            page = greet(self._client, mirror)
        except StackbuildError as failure:
            self._silent[mirror] = of_one_mirror(failure)
            return
        is_undated = self._needs_dates and "pip-" in page and _DATED not in page
        (self._undated if is_undated else self.in_use).append(mirror)

    def _tell_of_silent(self) -> None:
        for failure in self._silent.values():
            self.warn_once(f"{failure.message} Locking goes on with the other mirrors.")
