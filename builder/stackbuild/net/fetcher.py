"""Which mirrors may have a lock's file, and getting it from the first that does."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from stackbuild.base.errors import InputError
from stackbuild.base.progress import Advance, Reporter
from stackbuild.base.settings import Settings, describe_setting
from stackbuild.model.lock import LockedFile
from stackbuild.net.client import Client
from stackbuild.net.failures import FetchError, every_mirror_failed
from stackbuild.net.mirrors import Mirrors, checked_address
from stackbuild.net.simple_index import find_file
from stackbuild.net.transfer import Transfer

T = TypeVar("T")


class Fetcher:
    def __init__(
        self,
        settings: Settings,
        mirrors: Mirrors,
        reporter: Reporter,
        index: str | None,
        debian_snapshot: str | None,
    ) -> None:
        self._client = Client(settings, reporter)
        self._mirrors = mirrors
        self._index = index
        self._debian_snapshot = debian_snapshot

    def address(self, file: LockedFile) -> str:
        return self._from_any_mirror(file, str)

    def complete(self, file: LockedFile, draft: Path, advance: Advance) -> None:
        """Returns once `draft` is the file."""
        transfer = Transfer(self._client, file, draft, advance, self._client.pause)
        download = partial(self._from_any_mirror, file, transfer.complete_from)
        self._client.outwait(download, lambda: transfer.furthest)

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
                return (*self._mirrors.pypi, *self._mirrors.pip_extras)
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


def _hint_when_missing(file: LockedFile) -> str:
    if file.source == "index":
        return "Check the recipe's `index:`, or lock the recipe again."
    hint = (
        "Lock the recipe again, or name a mirror that has it in"
        f" {describe_setting(file.source + '-mirror')}."
    )
    if file.source.startswith("debian"):
        hint += f"\nReplaced files stay on a snapshot: {describe_setting('debian-snapshot')}."
    return hint
