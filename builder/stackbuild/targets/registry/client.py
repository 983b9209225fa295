"""The HTTP client for a registry. It keeps traffic on TLS, and explains error responses."""

import json
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import CHUNK
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.manifest import DOCUMENT_LIMIT
from stackbuild.net.client import Client, detect_interruption, retry_after
from stackbuild.net.errors import BUSY
from stackbuild.net.mirrors import is_loopback

_LONGEST_REASON = 200
_UPLOAD_SECONDS = (60, 600)
"""The timeouts for sending each chunk, and for the registry to store a large layer."""


class RegistryClient(Client):
    """Refuses plain HTTP, even after a redirect, unless it is allowed or stays on this machine."""

    def __init__(self, host: str, settings: Settings, reporter: Reporter, plain_http: bool) -> None:
        super().__init__(settings, reporter)
        self.host = host
        self.plain_http = plain_http
        self.is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        self._hooks = {"response": self._check_redirect}

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        self._require_tls(url)
        return super().request(method, url, hooks=self._hooks, **options)

    def put_once(self, url: str, **options: Any) -> requests.Response:
        """Uploads without retrying, since a broken upload cannot reuse its address."""
        self._require_tls(url)
        with detect_interruption(url):
            return self.session.put(
                url, hooks=self._hooks, timeout=_UPLOAD_SECONDS, stream=True, **options
            )

    def _check_redirect(self, response: requests.Response, **_: Any) -> requests.Response:
        if response.is_redirect:
            self._require_tls(response.headers["Location"], response.url)
        return response

    def _require_tls(self, url: str, base: str = "") -> None:
        try:
            parts = urlsplit(urljoin(base, url))
            scheme, host = parts.scheme, parts.hostname or ""
        except ValueError:
            scheme = host = ""
        allows_http = self.plain_http or (self.is_local and is_loopback(host))
        if scheme != "https" and not (scheme == "http" and allows_http):
            raise StackbuildError(
                "insecure-registry",
                f"{self.host} points to {redact(url)!r}, which is not HTTPS.",
                "On a network that you trust, --plain-http allows that.",
            )


def read_body(response: requests.Response) -> bytes:
    """Reads a short response to its end, which also frees its connection for reuse."""
    body = b""
    with detect_interruption(response.url):
        for chunk in response.iter_content(CHUNK):
            body += chunk
            if len(body) > DOCUMENT_LIMIT:
                raise StackbuildError(
                    "bad-image",
                    f"{redact(response.url)} is over the limit of {DOCUMENT_LIMIT >> 20} MiB.",
                    "Check that this is the image you meant.",
                )
    return body


def response_error(response: requests.Response, what: str) -> StackbuildError:
    status, host = response.status_code, urlsplit(response.url).netloc.rpartition("@")[2]
    message = f"{host} answered HTTP {status} for {what}{_reason(response)}."
    if status == 429:
        when = f"in {wait:.0f} s" if (wait := retry_after(response)) else "later"
        hint = f"Try again {when}. Logging in usually raises the limit."
        return StackbuildError("rate-limited", message, hint)
    if status in BUSY:
        return StackbuildError("network", message, "Try again later. Finished layers are kept.")
    if status == 413:
        hint = "The registry or its proxy limits the size of a layer. Contact its administrator."
    else:
        hint = "Check the reference. If it is right, contact the registry's administrator."
    return StackbuildError("registry-failed", message, hint)


def _reason(response: requests.Response) -> str:
    try:
        text = json.loads(read_body(response))["errors"][0]["message"]
        return ": " + redact("".join(filter(str.isprintable, text)))[:_LONGEST_REASON].rstrip(".")
    except (StackbuildError, ValueError, LookupError, TypeError, RecursionError):
        return ""
