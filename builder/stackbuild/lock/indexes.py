"""The wheel indexes that a lock draws on, and what uv leaves untold about their files."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import (
    ACCEPT_JSON_PREFERRED,
    DistributionPackage,
    ProjectPage,
    UnsupportedRepoVersionError,
)

from stackbuild.errors import StackbuildError
from stackbuild.files import CHUNK
from stackbuild.lock.model import Source
from stackbuild.net.client import Client, require_trusted_route
from stackbuild.net.failures import (
    FetchError,
    StatusError,
    every_mirror_failed,
    is_sign_in_page,
    not_an_index,
    of_one_mirror,
)
from stackbuild.net.mirrors import VARIABLES, Mirrors, checked_address, redact, require_trusted
from stackbuild.net.pages import in_memory
from stackbuild.net.simple_index import find_file
from stackbuild.progress import Reporter
from stackbuild.settings_file import named

# An index on S3 answers 403 for a project that it lacks.
_ABSENT = (403, 404)


class Indexes:
    """Each is tried here first, as uv takes long to give up on a dead network."""

    def __init__(
        self, client: Client, mirrors: Mirrors, extra: str | None, reporter: Reporter
    ) -> None:
        self._client = client
        self._reporter = reporter
        self._mirrors = mirrors.pypi
        self.pypi = self._best(mirrors.pypi)
        self.extra = checked_address(extra, "The recipe's `index:`") if extra else None
        if self.extra:
            self._greet(self.extra)

    def later(self) -> Iterator["Indexes"]:
        """The same, with each PyPI mirror after this one that answers."""
        for mirror in self._mirrors[self._mirrors.index(self.pypi) + 1 :]:
            try:
                self._greet(mirror)
            except StackbuildError:
                continue
            other = copy.copy(self)
            other.pypi = mirror
            yield other

    def source_of(self, project: str, filename: str) -> Source:
        if not self.extra:
            return "pypi"
        try:
            find_file(self._client, self.extra, project, filename)
        except FetchError as failure:
            if failure.code != "not-found" and not _is_absent(failure):
                raise
            return "pypi"
        return "index"

    def versions_of(self, project: str) -> list[Version]:
        """Every release, oldest first."""
        versions = set()
        for file in self.files_of(project):
            with suppress(InvalidVersion):
                versions.add(Version(file.version or ""))
        return sorted(versions)

    def files_of(self, project: str) -> list[DistributionPackage]:
        indexes = filter(None, (self.extra, self.pypi))
        return [file for index in indexes for file in self._files_on(index, project, _ABSENT)]

    def hashes_of(self, project: str) -> set[str | None]:
        """Of its files on PyPI's mirror. A 403 is an error, as the project may lie behind it."""
        return {file.digests.get("sha256") for file in self._files_on(self.pypi, project, (404,))}

    def size_of(self, url: str) -> int | None:
        """As the server announces it, which spares a download."""
        with self._client.open(url, {"Accept-Encoding": "identity"}) as response:
            length = response.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() else None

    def download(self, url: str, target: Path, expected: str) -> str:
        """Returns the file's sha256. With none `expected`, the route has to vouch for it."""
        if not expected:
            require_trusted(url)

        def save(response: requests.Response) -> str:
            if not expected:
                require_trusted_route(response)
            digest = hashlib.sha256()
            with target.open("wb") as stream, self._reporter.task(target.name, None) as advance:
                for chunk in response.iter_content(CHUNK):
                    digest.update(chunk)
                    advance(stream.write(chunk))
            return digest.hexdigest()

        found = self._client.read(url, save, {"Accept-Encoding": "identity"})
        if expected and found != expected:
            raise StackbuildError(
                "hash-mismatch",
                f"{target.name} has the sha256 {found}, and its address or index says {expected}.",
                "Check the address and its hash, or try another mirror.",
            )
        return found

    def _files_on(
        self, index: str, project: str, absent: tuple[int, ...]
    ) -> list[DistributionPackage]:
        try:
            return self._client.read(
                f"{index}/{project}/",
                lambda response: ProjectPage.from_response(in_memory(response), project).packages,
                {"Accept": ACCEPT_JSON_PREFERRED},
            )
        except StatusError as failure:
            if failure.status in absent:
                return []
            raise
        except (ValueError, UnsupportedRepoVersionError):
            raise not_an_index(f"{index}/{project}/") from None

    def _best(self, mirrors: tuple[str, ...]) -> str:
        """The first that answers, but one with upload dates comes before one without."""
        failures: list[FetchError] = []
        best = None
        for mirror in mirrors:
            try:
                page = self._greet(mirror)
            except StackbuildError as failure:
                failures.append(of_one_mirror(failure))
                continue
            if "upload-time" in page or "pip-" not in page:
                best = mirror
                break
            best = best or mirror
        if not best:
            hint = f"Name another in {named(VARIABLES['pypi'])}."
            raise every_mirror_failed("the Python package index", failures, hint)
        for fault in failures:
            self._reporter.warn(f"{fault.message} Going on with {redact(best)}.")
        return best

    def _greet(self, index: str) -> str:
        """The page of pip, which nearly every index has. Empty if this one does not."""

        def read(response: requests.Response) -> str:
            require_trusted_route(response)
            return in_memory(response).content.decode("latin-1")

        require_trusted(index)
        try:
            page = self._client.read(f"{index}/pip/", read, {"Accept": ACCEPT_JSON_PREFERRED})
        except FetchError as failure:
            if _is_absent(failure):
                return ""
            raise
        if is_sign_in_page(page, "pip"):
            raise not_an_index(f"{index}/pip/")
        return page


def _is_absent(failure: FetchError) -> bool:
    return isinstance(failure, StatusError) and failure.status in _ABSENT
