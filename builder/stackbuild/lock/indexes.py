"""The wheel indexes that a lock draws on, and what uv leaves untold about their files."""

import hashlib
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
from stackbuild.net.client import (
    Client,
    FetchError,
    StatusError,
    every_mirror_failed,
    require_trusted_route,
)
from stackbuild.net.mirrors import VARIABLES, Mirrors, checked_address, redact, require_trusted
from stackbuild.net.simple_index import find_file
from stackbuild.progress import Reporter

# An index on S3 answers 403 for a project that it lacks.
_ABSENT = (403, 404)


class Indexes:
    """Each is tried here first, as uv takes long to give up on a dead network."""

    def __init__(
        self, client: Client, mirrors: Mirrors, extra: str | None, reporter: Reporter
    ) -> None:
        self._client = client
        self._reporter = reporter
        self.pypi = self._first_alive(mirrors.pypi)
        self.extra = checked_address(extra, "The recipe's `index:`") if extra else None
        if self.extra:
            self._greet(self.extra)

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
        files = []
        for index in filter(None, (self.extra, self.pypi)):
            try:
                page = self._client.read(
                    f"{index}/{project}/",
                    lambda response: ProjectPage.from_response(response, project),
                    {"Accept": ACCEPT_JSON_PREFERRED},
                )
            except FetchError as failure:
                if not _is_absent(failure):
                    raise
                continue
            except (ValueError, UnsupportedRepoVersionError):
                message = f"{redact(index)}/{project}/ is not an index page."
                raise FetchError("bad-index", message, "Check the index's address.") from None
            files += page.packages
        return files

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

    def _first_alive(self, mirrors: tuple[str, ...]) -> str:
        failures = []
        for mirror in mirrors:
            try:
                self._greet(mirror)
            except FetchError as failure:
                failures.append(failure)
            else:
                return mirror
        raise every_mirror_failed("the Python package index", failures, f"Set {VARIABLES['pypi']}.")

    def _greet(self, index: str) -> None:
        require_trusted(index)
        try:
            self._client.read(f"{index}/pip/", require_trusted_route)
        except FetchError as failure:
            if not _is_absent(failure):
                raise


def _is_absent(failure: FetchError) -> bool:
    return isinstance(failure, StatusError) and failure.status in _ABSENT
