"""One repository's manifests and blobs, as the OCI distribution specification has them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urljoin

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.model.image import Descriptor
from stackbuild.model.manifest import INDEX_TYPES, MANIFEST_TYPES, digest_of
from stackbuild.net import client as http
from stackbuild.net.client import interruptible
from stackbuild.net.failures import (
    BUSY,
    LONGEST_PAUSE,
    InterruptedFetchError,
    StatusError,
    malformed,
)
from stackbuild.targets.registry.answers import body_of
from stackbuild.targets.registry.connection import Connection

_ACCEPT = {"Accept": ", ".join((*MANIFEST_TYPES, *INDEX_TYPES))}


class Repository:
    def __init__(self, connection: Connection, name: str, *, pushing: bool = False) -> None:
        self.name = name
        self.client = connection.client
        self._connection = connection
        self._root = f"{connection.root}{name}/"
        self._scopes = (f"repository:{name}:{'pull,push' if pushing else 'pull'}",)
        self._purpose = f"{'pushing to' if pushing else 'pulling'} {name}"

    def __str__(self) -> str:
        return f"{self._connection.host}/{self.name}"

    def manifest(self, version: str) -> bytes | None:
        """What a tag or a digest names, if anything."""
        with self._request("GET", f"manifests/{version}", headers=_ACCEPT) as response:
            if response.status_code == 404:
                return None
            self._expect(response, 200)
            content = body_of(response)
        stated = version if ":" in version else response.headers.get("Docker-Content-Digest", "")
        if stated.startswith("sha256:") and stated != digest_of(content):
            raise self.corrupt(stated)
        return content

    def put_manifest(self, tag: str, content: bytes, media_type: str) -> None:
        headers = {"Content-Type": media_type}
        with self._request("PUT", f"manifests/{tag}", data=content, headers=headers) as response:
            self._expect(response, 201)
        if response.headers.get("Docker-Content-Digest") not in (None, digest_of(content)):
            raise StackbuildError(
                "registry-failed",
                f"{self} rewrote the manifest, so the image has another digest there.",
                "Use a registry that keeps OCI images as they are.",
            )

    def blob_url(self, blob: Descriptor) -> str:
        return f"{self._root}blobs/{blob.digest}"

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str]) -> Iterator[requests.Response]:
        """A blob, for a Transfer. Each call gets a live token, and a fresh redirect."""
        with self._request("GET", url, headers=dict(headers)) as response, interruptible(url):
            if response.status_code == 416:
                raise StatusError(url, response.status_code)
            self._expect(response, 200, 206)
            yield response

    def has(self, blob: Descriptor) -> bool:
        with self._request("HEAD", self.blob_url(blob)) as response:
            _finish(response)
            if response.status_code == 404:
                return False
            self._expect(response, 200)
            return True

    def mount(self, blob: Descriptor, source: "Repository") -> bool:
        """Whether the registry took the blob from another of its repositories."""
        query = {"mount": blob.digest, "from": source.name}
        url, scopes = f"{self._root}blobs/uploads/", (*self._scopes, *source._scopes)
        with self._connection.request("POST", url, scopes, params=query) as response:
            _finish(response)
            return response.status_code == 201

    def upload(self, blob: Descriptor, body: Iterable[bytes]) -> None:
        """In one request, as some registries refuse big chunks. `body` is read anew at each try."""
        for pause in (*http.RETRY_PAUSES, None):
            try:
                with self._connection.upload(self._slot(blob), self._scopes, body) as response:
                    asked = http.retry_after(response)
                    may_pass = response.status_code in (401, *BUSY) and asked <= LONGEST_PAUSE
                    if pause is None or not may_pass:
                        self._expect(response, 201)
                        _finish(response)
                        return
                    pause = max(pause, asked)
            except InterruptedFetchError:
                if pause is None:
                    raise
            self.client.pause(pause, None)

    def corrupt(self, digest: str) -> StackbuildError:
        return StackbuildError(
            "hash-mismatch",
            f"What {self} sent for {digest} does not have that digest, so it was thrown away.",
            "Pull again. If this stays, the registry's copy is damaged: tell its keeper.",
        )

    def _slot(self, blob: Descriptor) -> str:
        with self._request("POST", "blobs/uploads/") as response:
            self._expect(response, 202)
            _finish(response)
        try:
            url = urljoin(response.url, response.headers.get("Location", ""))
        except ValueError:
            raise malformed(response.url, "gave a malformed address for the upload") from None
        return f"{url}{'&' if '?' in url else '?'}digest={blob.digest}"

    def _request(self, method: str, path: str, **options: object) -> requests.Response:
        url = path if path.startswith(self._root) else self._root + path
        return self._connection.request(method, url, self._scopes, **options)

    def _expect(self, response: requests.Response, *statuses: int) -> None:
        if response.status_code not in statuses:
            raise self._connection.failure(response, self._purpose)


def _finish(response: requests.Response) -> None:
    """A response that is read to its end leaves its connection open for the next request."""
    body_of(response)
