"""Gets conda-forge's package lists, downloading them only when they have changed."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import requests
import zstandard
from rattler import Channel, SparseRepoData

from stackbuild.base.files import move_into_place, scratch_path, write_atomically
from stackbuild.base.folders import CacheFolders
from stackbuild.base.masking import redact
from stackbuild.base.settings import describe_setting
from stackbuild.net.client import Client, check_length, require_trusted_route
from stackbuild.net.errors import SIGN_IN, FetchError, StatusError, interrupted_error
from stackbuild.net.mirrors import require_trusted, try_mirrors
from stackbuild.net.transfer import READ_SIZE

LARGEST_LIST = 2 << 30
_SUBDIRS = ("linux-64", "noarch")
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class PackageLists:
    """The lists of each working mirror, best first. Later mirrors are read only when needed."""

    def __init__(self, client: Client, mirrors: Sequence[str], cleanup: ExitStack) -> None:
        self._client = client
        self._cleanup = cleanup
        self._unopened = self._open_each(mirrors)
        self._opened = [next(self._unopened)]

    def __iter__(self) -> Iterator[list[SparseRepoData]]:
        yield from self._opened
        for lists in self._unopened:
            self._opened.append(lists)
            yield lists

    def _open_each(self, mirrors: Sequence[str]) -> Iterator[list[SparseRepoData]]:
        def try_each(patient: bool) -> Iterator[list[SparseRepoData]]:
            return try_mirrors(
                mirrors,
                lambda mirror: [self._open(mirror, subdir, patient) for subdir in _SUBDIRS],
                "conda-forge's package list",
                f"Name a full mirror in {describe_setting('conda-mirror')}.",
            )

        try:  # A mirror is waited for only if no other works.
            yield from try_each(patient=len(mirrors) == 1)
        except FetchError as error:
            if len(mirrors) == 1 or error.wait is None:
                raise
            yield next(try_each(patient=True))

    def _open(self, mirror: str, subdir: str, patient: bool) -> SparseRepoData:
        require_trusted(mirror)
        url, label = f"{mirror}/{subdir}/repodata.json", f"conda-forge {subdir} package list"
        packed, plain = _CachedList(self._client, f"{url}.zst"), _CachedList(self._client, url)

        def read() -> Path:
            try:
                packed.refresh(label, patient)
            except StatusError:
                return plain.refresh(label, patient)
            # The solver maps this copy into memory, so each run has its own.
            path = self._cleanup.enter_context(scratch_path(packed.path.parent))
            with packed.path.open("rb") as source, path.open("wb") as target:
                for chunk in zstandard.ZstdDecompressor().read_to_iter(source):
                    target.write(chunk)
                    check_length(target.tell(), LARGEST_LIST, url)
            return path

        while True:
            was_cached = packed.is_cached() or plain.is_cached()
            try:
                lists = SparseRepoData(Channel("conda-forge"), subdir, read())
                return self._cleanup.enter_context(lists)
            except (OSError, zstandard.ZstdError) as error:
                # Otherwise a damaged copy or a sign-in page would count as up to date from now on.
                packed.invalidate()
                plain.invalidate()
                if not was_cached:
                    raise FetchError(
                        "bad-index",
                        f"Cannot read {redact(url)} as a package list: {error}.",
                        f"Check the mirror's address and the free space on this disk. {SIGN_IN}",
                    ) from None


class _CachedList:
    """One URL's cached copy, and the headers for a conditional request for it."""

    def __init__(self, client: Client, url: str) -> None:
        self._client = client
        self._url = url
        folder = CacheFolders(client.settings.cache).repodata
        self.path = folder / hashlib.sha256(redact(url).encode()).hexdigest()
        self._conditions = self.path.with_suffix(".conditions")

    def is_cached(self) -> bool:
        return self.path.is_file() and self._conditions.is_file()

    def invalidate(self) -> None:
        self._conditions.unlink(missing_ok=True)

    def refresh(self, label: str, patient: bool) -> Path:
        """Updates the copy. A broken transfer resumes if the list on the server is unchanged."""
        headers = self._conditional_headers()

        def save(response: requests.Response) -> None:
            require_trusted_route(response)
            if response.status_code == requests.codes.not_modified:
                return
            received = response.headers
            is_rest = response.status_code == requests.codes.partial_content
            if is_rest and not received.get("Content-Range", "").startswith(f"bytes {size()}-"):
                headers.clear()
                raise interrupted_error(self._url)
            length = received.get("Content-Length", "")
            is_plain = "Content-Encoding" not in received
            total = int(length) if re.fullmatch(r"\d{1,18}", length) and is_plain else None
            version = is_plain and (received.get("ETag") or received.get("Last-Modified"))
            mode = "ab" if is_rest else "wb"
            with self._client.reporter.task(label, total) as advance, partial.open(mode) as stream:
                headers.clear()
                for chunk in response.iter_content(READ_SIZE):
                    advance(stream.write(chunk))
                    check_length(stream.tell(), LARGEST_LIST, self._url)
                    if version:
                        headers.update({"Range": f"bytes={stream.tell()}-", "If-Range": version})
            move_into_place(partial, self.path)
            conditions = {new: received[old] for old, new in _VALIDATORS.items() if old in received}
            write_atomically(self._conditions, json.dumps(conditions).encode())

        def size() -> int:
            return partial.stat().st_size if partial.exists() else 0

        def read() -> None:
            try:
                self._client.read(self._url, save, headers)
            except StatusError as error:
                if error.status != requests.codes.range_not_satisfiable or "Range" not in headers:
                    raise
                headers.clear()
                self._client.read(self._url, save, headers)

        with scratch_path(self.path.parent) as partial:
            if patient:
                self._client.retry(read, size, patient=True)
            else:
                read()
        return self.path

    def _conditional_headers(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._conditions.read_bytes())) if self.is_cached() else {}
        except (TypeError, ValueError):
            return {}
