"""Gets what an index's page does not say about a file: its metadata, and maybe its size or hash."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import CHUNK, write_atomically
from stackbuild.base.folders import CacheFolders
from stackbuild.base.holds import temporary_folder
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.net.client import Client, buffer_body, require_trusted_route
from stackbuild.net.downloads import Downloads
from stackbuild.net.errors import StatusError
from stackbuild.net.mirrors import require_trusted
from stackbuild.net.remote_file import NoRangesError, RemoteFile
from stackbuild.resolve.pypi.indexes import IndexFile
from stackbuild.resolve.pypi.wheels import read_metadata

_READ_AHEAD = 1 << 18
_AS_STORED = {"Accept-Encoding": "identity"}


class IndexFiles:
    """Reads the files that indexes list. It is safe to share between threads."""

    def __init__(
        self, client: Client, downloads: Downloads, reporter: Reporter, keep: Sequence[Lock] = ()
    ) -> None:
        self._client = client
        self._downloads = downloads
        self._reporter = reporter
        self._metadata_cache = CacheFolders(client.settings.cache).wheel_metadata
        self._measured = {(file.source, file.path): file for lock in keep for file in lock.wheels}

    def locked(self, file: IndexFile) -> LockedFile:
        """Returns the file's lock entry, and downloads it only if its size or hash is unknown."""
        listed = file.listed
        size, sha256 = listed.size, listed.sha256
        earlier = self._measured.get((file.source, listed.filename))
        if earlier and sha256 in (None, earlier.sha256):
            return earlier
        if sha256 and size is None:
            size = self._size_of(listed.url)
        if not sha256 or size is None:
            with temporary_folder() as folder:
                sha256 = self.download(listed.url, folder / listed.filename, sha256)
                size = (folder / listed.filename).stat().st_size
                locked = _entry(file, size, sha256)
                self._downloads.add_copy(locked, folder / listed.filename)
        self._measured[file.source, listed.filename] = locked = _entry(file, size, sha256)
        return locked

    def get(self, file: IndexFile) -> Path:
        """Returns the file's path in the download cache."""
        return self._downloads.get(self.locked(file))

    def metadata(self, wheel: IndexFile) -> bytes:
        listed = wheel.listed
        key = f"{redact(listed.url)} {listed.sha256}"
        cached = self._metadata_cache / hashlib.sha256(key.encode()).hexdigest()
        with suppress(FileNotFoundError):
            checksum, _, content = cached.read_bytes().partition(b"\n")
            if checksum == _checksum(content):
                return content
        try:
            content = self._fetch_metadata(wheel)
        except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
            message = f"The metadata of {listed.filename} cannot be read."
            raise StackbuildError("bad-index", message, "Try another mirror.") from None
        if listed.sha256:  # Otherwise the file may change under the same address.
            write_atomically(cached, _checksum(content) + b"\n" + content)
        return content

    def download(self, url: str, target: Path, expected: str | None) -> str:
        """Saves a file and returns its sha256. With none `expected`, the route must be trusted."""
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

        found = self._client.read(url, save, _AS_STORED)
        if expected and found != expected:
            raise StackbuildError(
                "hash-mismatch",
                f"{target.name} has the sha256 {found}, and its address or index says {expected}.",
                "Check the address and its hash, or try another mirror.",
            )
        return found

    def _fetch_metadata(self, wheel: IndexFile) -> bytes:
        """Reads the index's metadata file, or else part of the wheel, or else all of it."""
        listed = wheel.listed
        if listed.metadata_hashes is not None:
            with suppress(StatusError):  # Some mirrors announce the file and do not have it.
                return self._metadata_file(wheel)
        # The whole file may come from a later mirror, since its hash is checked.
        with suppress(NoRangesError, StatusError):
            if size := listed.size or self._size_of(listed.url):
                remote = RemoteFile(self._client, listed.url, size)
                is_small = size <= 2 * _READ_AHEAD  # One request then does for the usual four.
                reader = io.BufferedReader(remote, _READ_AHEAD)
                return read_metadata(io.BytesIO(reader.read(size)) if is_small else reader)
        return read_metadata(self.get(wheel))

    def _metadata_file(self, wheel: IndexFile) -> bytes:
        url = re.sub(r"(?=\?)|$", ".metadata", wheel.listed.url, count=1)
        content = self._client.read(url, lambda response: buffer_body(response).content)
        expected = (wheel.listed.metadata_hashes or {}).get("sha256")
        if expected and _checksum(content) != expected.lower().encode():
            message = f"The metadata of {wheel.listed.filename} does not match the index's hash."
            raise StackbuildError("hash-mismatch", message, "Try another mirror.")
        return content

    def _size_of(self, url: str) -> int | None:
        with self._client.open(url, _AS_STORED) as response:
            length = response.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() else None


def _entry(file: IndexFile, size: int, sha256: str) -> LockedFile:
    listed = file.listed
    return LockedFile(
        file.source, listed.project, str(listed.version), listed.filename, size, sha256
    )


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
