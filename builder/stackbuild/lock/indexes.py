"""The wheel indexes that a lock draws on, and what uv leaves untold about their files."""

import hashlib
from contextlib import suppress
from pathlib import Path

import requests
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from stackbuild.errors import StackbuildError
from stackbuild.files import CHUNK
from stackbuild.lock.index_pages import files_on, greet, is_absent
from stackbuild.lock.model import Source
from stackbuild.lock.pypi_mirrors import PypiMirrors
from stackbuild.net.client import Client, require_trusted_route
from stackbuild.net.failures import FetchError
from stackbuild.net.mirrors import Mirrors, checked_address, require_trusted
from stackbuild.net.simple_index import find_file
from stackbuild.progress import Reporter


class Indexes:
    def __init__(
        self,
        client: Client,
        mirrors: Mirrors,
        extra: str | None,
        reporter: Reporter,
        *,
        needs_dates: bool = True,
    ) -> None:
        self._client = client
        self._reporter = reporter
        self.pypi = PypiMirrors(client, mirrors.pypi, reporter, needs_dates=needs_dates)
        self.extra = checked_address(extra, "The recipe's `index:`") if extra else None
        if self.extra:
            greet(client, self.extra)

    def source_of(self, project: str, filename: str) -> Source:
        if not self.extra:
            return "pypi"
        try:
            find_file(self._client, self.extra, project, filename)
        except FetchError as failure:
            if failure.code != "not-found" and not is_absent(failure):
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
        self.pypi.widen()
        own = files_on(self._client, self.extra, project) if self.extra else []
        return own + self.pypi.files_of(project)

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
