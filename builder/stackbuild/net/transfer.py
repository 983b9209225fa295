"""One file's download, which carries on from wherever it was cut."""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Protocol

import requests

from stackbuild.base.files import CHUNK, move_into_place, scratch_path
from stackbuild.base.masking import redact
from stackbuild.base.progress import Advance
from stackbuild.net import client as http
from stackbuild.net.failures import SIGN_IN, FetchError, InterruptedFetchError, StatusError

# Small enough that the bar moves, and Ctrl-C is heard, on a slow link.
_READ_SIZE = 1 << 16
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,20})-\d+/(\d{1,20}|\*)")

Pause = Callable[[float, str], None]
"""Takes the seconds, and the reason."""


class Opener(Protocol):
    def open(
        self, url: str, headers: Mapping[str, str]
    ) -> AbstractContextManager[requests.Response]: ...


class Expected(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def sha256(self) -> str: ...


class Transfer:
    """Fills `draft`, which may hold a beginning from an earlier run or another mirror."""

    def __init__(
        self, client: Opener, file: Expected, draft: Path, advance: Advance, pause: Pause
    ) -> None:
        self._pause = pause
        self._client = client
        self._file = file
        self._draft = draft
        self._advance = advance
        self._digest = hashlib.sha256()
        self._held = 0
        self._is_pieced = False
        self._trusts_ranges = True
        self.furthest = 0
        self.received = 0
        if draft.exists():
            with draft.open("rb") as stream:
                while chunk := stream.read(CHUNK):
                    self._count(chunk)

    def complete_from(self, url: str) -> None:
        """Returns once the draft is the expected file."""
        # A wrong result may be the fault of an inherited beginning, and then of the ranges.
        for trusts_ranges in (True, self._held > 0, False):
            self._is_pieced, self._trusts_ranges = self._held > 0, trusts_ranges
            self._fill(url)
            if self._is_right():
                return
            self._discard()
            if not self._is_pieced:
                break
        raise _wrong_file(url)

    def _is_right(self) -> bool:
        return self._held == self._file.size and self._digest.hexdigest() == self._file.sha256

    def _fill(self, url: str) -> None:
        """Tries again for as long as tries get further."""
        pauses, furthest = list(http.RETRY_PAUSES), self._held
        while self._held < self._file.size:
            try:
                self._request_rest(url)
                return
            except InterruptedFetchError as failure:
                if self._held > furthest:
                    pauses, furthest = list(http.RETRY_PAUSES), self._held
                if not pauses:
                    raise
                self._pause(pauses.pop(0), failure.message)

    def _request_rest(self, url: str) -> None:
        headers = {"Accept-Encoding": "identity"}
        if self._held and self._trusts_ranges:
            headers["Range"] = f"bytes={self._held}-"
            self._is_pieced = True
        try:
            with self._client.open(url, headers) as response:
                self._receive(url, response)
        except StatusError as error:
            if error.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE or "Range" not in headers:
                raise
            # Some servers refuse every range. One with a shorter file is found out by its length.
            self._trusts_ranges = False
            self._request_rest(url)

    def _receive(self, url: str, response: requests.Response) -> None:
        """What the draft already holds is passed over, so that no answer can set it back."""
        position = self._start_of(url, response)
        if position > self._held:
            self._trusts_ranges = False
            raise InterruptedFetchError(url)
        with self._draft.open("ab") as stream:
            while missing := self._file.size - position:
                chunk = response.raw.read(min(missing, _READ_SIZE))
                if not chunk:
                    raise InterruptedFetchError(url)
                new = chunk[self._held - position :]
                position += len(chunk)
                stream.write(new)
                self.received += len(chunk)
                self._count(new)

    def _start_of(self, url: str, response: requests.Response) -> int:
        """Where in the file the body starts, if it is this file at all."""
        headers, start = response.headers, 0
        size = headers.get("Content-Length", "")
        if response.status_code == requests.codes.partial_content:
            span = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
            start, size = (int(span[1]), span[2]) if span else (self._held, "")
        if size != str(self._file.size):
            if "html" in headers.get("Content-Type", ""):
                message = f"{redact(url)} gave a web page in place of the file."
                raise FetchError("hash-mismatch", message, f"{SIGN_IN} Or try another mirror.")
            if size.isdecimal():
                raise _wrong_file(url)
        return start

    def _count(self, chunk: bytes) -> None:
        self._digest.update(chunk)
        self._held += len(chunk)
        # After a restart the bar waits where it was.
        reached = max(self.furthest, min(self._held, self._file.size))
        self._advance(reached - self.furthest)
        self.furthest = reached

    def _discard(self) -> None:
        # A move outwaits a reader of the draft, which on Windows would stop a deletion.
        with scratch_path(self._draft.parent) as rubbish, suppress(FileNotFoundError):
            move_into_place(self._draft, rubbish, durable=False)
        self._digest = hashlib.sha256()
        self._held = 0


def _wrong_file(url: str) -> FetchError:
    return FetchError(
        "hash-mismatch",
        f"{redact(url)} does not have the expected size and sha256.",
        "The mirror is damaged, or the network wants a sign-in first. Try another mirror.",
    )
