"""A package list, whose hash nobody knows: the server says whether it has changed."""

import hashlib
import json
import re
from contextlib import ExitStack
from pathlib import Path

import requests

from stackbuild.base.files import move_into_place, scratch_path, write_atomically
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.net.client import Client, require_trusted_route
from stackbuild.net.failures import InterruptedFetchError, StatusError
from stackbuild.net.pages import LARGEST_LIST, check_length

_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_READ_SIZE = 1 << 16


class CachedList:
    def __init__(self, client: Client, folder: Path, url: str) -> None:
        self._client = client
        self._url = url
        self.path = folder / hashlib.sha256(redact(url).encode()).hexdigest()
        self._conditions = self.path.with_suffix(".conditions")

    def is_cached(self) -> bool:
        return self.path.is_file() and self._conditions.is_file()

    def forget(self) -> None:
        self._conditions.unlink(missing_ok=True)

    def refresh(self, label: str, reporter: Reporter, *, patient: bool) -> Path:
        """A transfer that breaks off carries on, if the server says that the list is the same."""
        headers = self._unless_changed()

        def save(response: requests.Response) -> None:
            require_trusted_route(response)
            if response.status_code == requests.codes.not_modified:
                return
            told = response.headers
            is_rest = response.status_code == requests.codes.partial_content
            if is_rest and not told.get("Content-Range", "").startswith(f"bytes {held()}-"):
                headers.clear()
                raise InterruptedFetchError(self._url)
            length, is_plain = told.get("Content-Length", ""), "Content-Encoding" not in told
            total = int(length) if re.fullmatch(r"\d{1,18}", length) and is_plain else None
            version = is_plain and (told.get("ETag") or told.get("Last-Modified"))
            with ExitStack() as opened:
                advance = opened.enter_context(reporter.task(label, total))
                stream = opened.enter_context(draft.open("ab" if is_rest else "wb"))
                headers.clear()
                for chunk in response.iter_content(_READ_SIZE):
                    advance(stream.write(chunk))
                    check_length(stream.tell(), LARGEST_LIST, self._url)
                    if version:
                        headers.update({"Range": f"bytes={stream.tell()}-", "If-Range": version})
            move_into_place(draft, self.path)
            asked = {ask: told[name] for name, ask in _VALIDATORS.items() if name in told}
            write_atomically(self._conditions, json.dumps(asked).encode())

        def held() -> int:
            return draft.stat().st_size if draft.exists() else 0

        def read() -> None:
            try:
                self._client.read(self._url, save, headers)
            except StatusError as error:
                if error.status != requests.codes.range_not_satisfiable or "Range" not in headers:
                    raise
                headers.clear()
                self._client.read(self._url, save, headers)

        with scratch_path(self.path.parent) as draft:
            if patient:
                self._client.outwait(read, held)
            else:
                read()
        return self.path

    def _unless_changed(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._conditions.read_bytes())) if self.is_cached() else {}
        except (TypeError, ValueError):
            return {}
