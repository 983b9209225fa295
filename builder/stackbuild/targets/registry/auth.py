"""Answers a registry's challenges, with a login or with tokens that a login buys."""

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
from stackbuild.targets.registry.answers import body_of, refusal
from stackbuild.targets.registry.credentials import Login, find_login, how_to_log_in
from stackbuild.targets.registry.route import Route

Scopes = tuple[str, ...]

_PARAMETER = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_USUAL_LIFE = 60
_SHARE_OF_LIFE_USED = 0.8


@dataclass(frozen=True)
class Authorization(AuthBase):
    """One is passed even when it is empty, or requests would send what ~/.netrc has."""

    header: str | None = field(default=None, repr=False)
    stale_at: float = float("inf")

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self.header:
            request.headers["Authorization"] = self.header
        return request


class Authenticator:
    """Safe to share between threads."""

    def __init__(self, route: Route, reporter: Reporter) -> None:
        self._route = route
        self._host = route.host
        self._reporter = reporter
        self._scheme = ""
        self._challenge: dict[str, str] = {}
        self._tokens: dict[Scopes, Authorization] = {}
        self._lock = threading.Lock()

    @cached_property
    def _login(self) -> Login | None:
        return find_login(self._host, self._reporter)

    def challenged(self, response: requests.Response, sent: Authorization) -> None:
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

    def denial(self, what: str) -> StackbuildError:
        """Registries answer alike for a private repository and for one that does not exist."""
        if self._login:
            message = f"{self._host} refused the login from {self._login.origin} for {what}."
            advice = "Check the password, that it has this right, and the repository's name."
        else:
            message = f"{self._host} wants a login for {what}."
            advice = "If the image is public, check its name."
        return StackbuildError("access-denied", message, f"{advice}\n{how_to_log_in(self._host)}")

    def _new_token(self, scopes: Scopes) -> Authorization:
        realm, asked_at = self._challenge.get("realm") or "", time.monotonic()
        with self._ask(realm, scopes) as response:
            if response.status_code in (400, 401, 403):
                raise self.denial("a token")
            if response.status_code != 200:
                raise refusal(response, f"a token for {self._host}")
            try:
                answer = json.loads(body_of(response))
                token = answer.get("token") or answer["access_token"]
                life = float(answer.get("expires_in") or _USUAL_LIFE)
                if token.isascii() and token.isprintable():
                    return Authorization(f"Bearer {token}", asked_at + life * _SHARE_OF_LIFE_USED)
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                pass
        raise StackbuildError(
            "registry-failed",
            f"{redact(realm)} answered with something other than a token.",
            "The network may want a sign-in first. Otherwise, tell the registry's keeper.",
        )

    def _ask(self, realm: str, scopes: Scopes) -> requests.Response:
        query: dict[str, Any] = {"service": self._challenge.get("service"), "scope": scopes}
        if not self._login or self._login.user:
            return self._route.request("GET", realm, params=query, auth=_basic(self._login))
        form = query | {
            "scope": " ".join(scopes),
            "client_id": "stackbuild",
            "grant_type": "refresh_token",
            "refresh_token": self._login.secret,
        }
        # A redirect would take the form, and so the secret, along.
        return self._route.request(
            "POST", realm, data=form, auth=Authorization(), allow_redirects=False
        )


def _basic(login: Login | None) -> Authorization:
    if not login or not login.user:
        return Authorization()
    pair = f"{login.user}:{login.secret}".encode()
    return Authorization(f"Basic {base64.b64encode(pair).decode()}")
