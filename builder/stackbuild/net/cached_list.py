"""Caches a package list whose hash is unknown, by asking the server whether it has changed."""

import hashlib
import json
import re
from pathlib import Path

import requests

from stackbuild.base.files import move_into_place, scratch_path, write_atomically
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.net.client import Client, check_length, require_trusted_route
from stackbuild.net.errors import StatusError, interrupted_error
from stackbuild.net.transfer import READ_SIZE

LARGEST_LIST = 2 << 30
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class CachedList:
    """One URL's cached copy, and the headers for a conditional request for it."""

    def __init__(self, client: Client, folder: Path, url: str) -> None:
        self._client = client
        self._url = url
        self.path = folder / hashlib.sha256(redact(url).encode()).hexdigest()
        self._conditions = self.path.with_suffix(".conditions")

    def is_cached(self) -> bool:
        return self.path.is_file() and self._conditions.is_file()

    def invalidate(self) -> None:
        self._conditions.unlink(missing_ok=True)

    def refresh(self, label: str, reporter: Reporter, *, patient: bool) -> Path:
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
            length, is_plain = (
                received.get("Content-Length", ""),
                "Content-Encoding" not in received,
            )
            total = int(length) if re.fullmatch(r"\d{1,18}", length) and is_plain else None
            version = is_plain and (received.get("ETag") or received.get("Last-Modified"))
            mode = "ab" if is_rest else "wb"
            with reporter.task(label, total) as advance, partial.open(mode) as stream:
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
