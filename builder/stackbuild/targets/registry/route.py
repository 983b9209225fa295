"""Keeps a registry's traffic on TLS, wherever the registry sends it."""

from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.net.client import Client, interruptible
from stackbuild.net.mirrors import is_loopback

_UPLOAD_SECONDS = (60, 600)
"""For each piece to leave, and for the registry to file a big layer away."""


class Route:
    def __init__(self, host: str, settings: Settings, reporter: Reporter, plain_http: bool) -> None:
        self.host = host
        self.plain_http = plain_http
        self.is_local = is_loopback(urlsplit(f"//{host}").hostname or "")
        self.client = Client(settings, reporter)
        self._hooks = {"response": self._check_redirect}

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        self._check(url)
        return self.client.request(method, url, hooks=self._hooks, **options)

    def put_once(self, url: str, **options: Any) -> requests.Response:
        self._check(url)
        with interruptible(url):
            return self.client.session.put(
                url, hooks=self._hooks, timeout=_UPLOAD_SECONDS, stream=True, **options
            )

    def _check_redirect(self, response: requests.Response, **_: Any) -> requests.Response:
        if response.is_redirect:
            self._check(response.headers["Location"], response.url)
        return response

    def _check(self, url: str, base: str = "") -> None:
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
