"""Answers a registry's authentication challenges, with a login or with bearer tokens."""

import base64
import json
import re
import threading
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import requests
from requests.auth import AuthBase

from stackbuild.base.errors import StackbuildError
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.targets.registry.client import RegistryClient, read_body, response_error
from stackbuild.targets.registry.credentials import Login, find_login, login_hint

Scopes = tuple[str, ...]

_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_DEFAULT_LIFE = 60
_RENEW_AFTER = 0.8
"""The share of a token's life after which it is replaced."""


@dataclass(frozen=True)
class Authorization(AuthBase):
    """An Authorization header. Even an empty one is passed, or requests would use ~/.netrc."""

    header: str | None = field(default=None, repr=False)
    stale_at: float = float("inf")

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.header:
            request.headers["Authorization"] = self.header
        return request


class Authenticator:
    """Keeps one registry's latest challenge and its tokens. Threads may share it."""

    def __init__(self, client: RegistryClient, reporter: Reporter) -> None:
        self._client = client
        self._host = client.host
        self._reporter = reporter
        self._scheme = ""
        self._challenge: dict[str, str] = {}
        self._tokens: dict[Scopes, Authorization] = {}
        self._lock = threading.Lock()

    @cached_property
    def _login(self) -> Login | None:
        return find_login(self._host, self._reporter)

    def record_challenge(self, response: requests.Response, sent: Authorization) -> None:
        """Notes the scheme that a 401 asks for, and drops the token that it refused."""
        scheme, _, rest = response.headers.get("WWW-Authenticate", "").partition(" ")
        with self._lock:
            if scheme:
                self._scheme = scheme.lower()
                self._challenge = {k.lower(): a or b for k, a, b in _PARAMETER.findall(rest)}
            self._tokens = {scopes: t for scopes, t in self._tokens.items() if t is not sent}

    def authorization(self, scopes: Scopes) -> Authorization:
        with self._lock:
            if self._scheme != "bearer":
                return _basic(self._login if self._scheme == "basic" else None)
            if scopes not in self._tokens or self._tokens[scopes].stale_at < time.monotonic():
                self._tokens[scopes] = self._new_token(scopes)
            return self._tokens[scopes]

    def access_error(self, what: str) -> StackbuildError:
        """Explains a response_error. Registries refuse a missing repository like a private one."""
        if self._login:
            message = f"{self._host} refused the login from {self._login.origin} for {what}."
            advice = "Check the password, its permissions, and the repository's name."
        else:
            message = f"{self._host} needs a login for {what}."
            advice = "If the image is public, check its name."
        return StackbuildError("access-denied", message, f"{advice}\n{login_hint(self._host)}")

    def _new_token(self, scopes: Scopes) -> Authorization:
        realm, asked_at = self._challenge.get("realm") or "", time.monotonic()
        with self._request_token(realm, scopes) as response:
            if response.status_code in (400, 401, 403):
                raise self.access_error("a token")
            if response.status_code != 200:
                raise response_error(response, f"a token for {self._host}")
            try:
                answer = json.loads(read_body(response))
                token = answer.get("token") or answer["access_token"]
                life = float(answer.get("expires_in") or _DEFAULT_LIFE)
                if token.isascii() and token.isprintable():
                    return Authorization(f"Bearer {token}", asked_at + life * _RENEW_AFTER)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                pass
        raise StackbuildError(
            "registry-failed",
            f"{redact(realm)} answered with something other than a token.",
            "The network may need a sign-in. Otherwise, contact the registry's administrator.",
        )

    def _request_token(self, realm: str, scopes: Scopes) -> requests.Response:
        query: dict[str, Any] = {"service": self._challenge.get("service"), "scope": scopes}
        if not self._login or self._login.user:
            return self._client.request("GET", realm, params=query, auth=_basic(self._login))
        form = query | {
            "scope": " ".join(scopes),
            "client_id": "stackbuild",
            "grant_type": "refresh_token",
            "refresh_token": self._login.secret,
        }
        # A redirect would send the form, and the secret in it, to another address.
        return self._client.request(
            "POST", realm, data=form, auth=Authorization(), allow_redirects=False
        )


def _basic(login: Login | None) -> Authorization:
    if not login or not login.user:
        return Authorization()
    pair = f"{login.user}:{login.secret}".encode()
    return Authorization(f"Basic {base64.b64encode(pair).decode()}")
