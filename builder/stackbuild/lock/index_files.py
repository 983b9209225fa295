"""From a package in uv's solution to the one file that the lock holds for it."""

from collections.abc import Sequence
from pathlib import Path

from packaging.pylock import Package, PackageSdist, PackageWheel

from stackbuild.files import scratch
from stackbuild.lock.indexes import Indexes
from stackbuild.lock.model import Lock, LockedFile
from stackbuild.lock.target import best_wheel
from stackbuild.lock.uv import NotPureError
from stackbuild.lock.wheelhouse import Wheelhouse
from stackbuild.net.downloads import Downloads


class IndexFiles:
    def __init__(
        self,
        python: str,
        keep: Sequence[Lock],
        indexes: Indexes,
        downloads: Downloads,
        wheelhouse: Wheelhouse,
        work: Path,
    ) -> None:
        self._python = python
        self._measured = {(file.source, file.path): file for lock in keep for file in lock.wheels}
        self._indexes = indexes
        self._downloads = downloads
        self._wheelhouse = wheelhouse
        self._work = work

    def file_of(self, package: Package) -> LockedFile:
        # A wheel that the user gave may itself depend on an address.
        if vcs := package.vcs:
            subdirectory = f"#subdirectory={vcs.subdirectory}" if vcs.subdirectory else ""
            return self._wheelhouse.from_url(f"git+{vcs.url}@{vcs.commit_id}{subdirectory}")
        if package.archive and package.archive.url:
            return self._wheelhouse.from_url(package.archive.url)
        if place := package.archive or package.directory:
            return self._wheelhouse.from_path(self._work / str(place.path))

        wheels = {wheel.filename: wheel for wheel in package.wheels or ()}
        if best := best_wheel(wheels, self._python):
            return self._locked(package, wheels[best])
        if not package.sdist:
            raise NotPureError(package.name, "it has no source package either.")
        sdist = self._locked(package, package.sdist)
        return self._wheelhouse.from_sdist(
            package.name, sdist.filename, sdist.sha256, lambda: self._downloads.get(sdist)
        )

    def _locked(self, package: Package, file: PackageWheel | PackageSdist) -> LockedFile:
        source = self._indexes.source_of(package.name, file.filename)
        url, size, sha256 = str(file.url), file.size, file.hashes.get("sha256", "").lower()
        known = self._measured.get((source, file.filename))
        if known and sha256 in ("", known.sha256):
            return known
        if sha256 and size is None:
            size = self._indexes.size_of(url)
        if not sha256 or size is None:
            size, sha256 = self._measure(url, file.filename, sha256)
        locked = LockedFile(source, package.name, str(package.version), file.filename, size, sha256)
        self._measured[source, file.filename] = locked
        return locked

    def _measure(self, url: str, filename: str, expected: str) -> tuple[int, str]:
        with scratch(self._work) as folder:
            folder.mkdir()
            target = folder / Path(filename).name
            found = self._indexes.download(url, target, expected)
            return target.stat().st_size, found
