"""A release's wheels and metadata, read from the package index without downloading it."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import requests
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from stackbuild.compat.newer import Published
from stackbuild.compat.pythons import pythons_in
from stackbuild.errors import StackbuildError
from stackbuild.holds import temporary_folder
from stackbuild.lock.indexes import Indexes
from stackbuild.lock.target import applies, best_wheel
from stackbuild.net.client import Client
from stackbuild.net.failures import StatusError
from stackbuild.net.mirrors import load_mirrors
from stackbuild.net.pages import in_memory
from stackbuild.net.remote_file import NoRangesError, RemoteFile
from stackbuild.progress import Reporter
from stackbuild.settings import Settings

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_EXTRA = re.compile(r'extra == "([^"]+)"')
_LARGEST_METADATA = 4 << 20


class Publications:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._client = Client(settings, reporter)
        self._indexes = Indexes(self._client, load_mirrors(), None, reporter)
        self._reporter = reporter
        self._wheels: dict[str, dict[Version, list[DistributionPackage]]] = {}
        self._read: dict[tuple[str, Version], Published | None] = {}

    def find(self, project: str, versions: SpecifierSet) -> Published | None:
        """The newest that has a wheel for a stack."""
        project = canonicalize_name(project)
        if project not in self._wheels:
            self._wheels[project] = self._by_version(project)
        for version in sorted(versions.filter(self._wheels[project]), reverse=True):
            if (project, version) not in self._read:
                self._read[project, version] = self._published(self._wheels[project][version])
            if published := self._read[project, version]:
                return published
        return None

    def _by_version(self, project: str) -> dict[Version, list[DistributionPackage]]:
        wheels: dict[Version, list[DistributionPackage]] = {}
        for file in self._indexes.files_of(project):
            if file.package_type == "wheel" and not file.is_yanked:
                with suppress(InvalidVersion):
                    version = Version(file.version or "")
                    if not version.is_prerelease and not version.local:
                        wheels.setdefault(version, []).append(file)
        return wheels

    def _published(self, wheels: Sequence[DistributionPackage]) -> Published | None:
        try:
            fitting = _wheel_for_each_python(wheels)
            if not fitting:
                return None
            python, wheel = next(iter(fitting.items()))
            fields, _ = parse_email(self._metadata(wheel))
            needs = [Requirement(text) for text in fields.get("requires_dist", ())]
        except (ValueError, zipfile.BadZipFile, zlib.error, EOFError):
            message = f"The metadata of {wheels[0].project} {wheels[0].version} cannot be read."
            raise StackbuildError("bad-index", message, "Try another mirror.") from None
        days = [file.upload_time.date() for file in fitting.values() if file.upload_time]
        if not days:
            self._reporter.warn(f"The index gives no date for {wheel.filename}, so today's counts.")
        return Published(
            version=str(wheel.version),
            day=min(days, default=date.today()),
            pythons=frozenset(fitting),
            requires=lambda extras: [
                need for need in needs if any(applies(need, python, e) for e in ("", *extras))
            ],
            extras=sorted({extra for need in needs for extra in _EXTRA.findall(str(need.marker))}),
        )

    def _metadata(self, wheel: DistributionPackage) -> bytes:
        """The cheapest that the index allows: its own copy, parts of the wheel, or all of it."""
        if wheel.has_metadata:
            with suppress(StatusError):  # Some mirrors pass the promise on, but not the file.
                return self._client.read(wheel.metadata_url, lambda reply: _checked(reply, wheel))
        if size := wheel.size or self._indexes.size_of(wheel.url):
            with suppress(NoRangesError):
                return _from_wheel(
                    io.BufferedReader(RemoteFile(self._client, wheel.url, size), 1 << 18)
                )
        with temporary_folder() as folder:
            path = Path(folder, Path(wheel.filename).name)
            self._indexes.download(wheel.url, path, wheel.digests.get("sha256", ""))
            return _from_wheel(path)


def _wheel_for_each_python(wheels: Sequence[DistributionPackage]) -> dict[str, DistributionPackage]:
    fitting = {}
    for python in pythons_in(".."):
        allowed = {w.filename: w for w in wheels if python in SpecifierSet(w.requires_python or "")}
        if best := best_wheel(allowed, python):
            fitting[python] = allowed[best]
    return fitting


def _checked(response: requests.Response, wheel: DistributionPackage) -> bytes:
    content = in_memory(response).content
    expected = (wheel.metadata_digests or {}).get("sha256")
    if expected and hashlib.sha256(content).hexdigest() != expected.lower():
        message = f"The metadata of {wheel.filename} does not have the hash that its index gives."
        raise StackbuildError("hash-mismatch", message, "Try another mirror.")
    return content


def _from_wheel(wheel: Path | io.BufferedReader) -> bytes:
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            if _METADATA.fullmatch(entry.filename) and entry.file_size <= _LARGEST_METADATA:
                return archive.read(entry)
    raise zipfile.BadZipFile
