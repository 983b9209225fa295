"""Requests to one registry, with the credentials that it asks for."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.net.failures import FetchError
from stackbuild.targets.registry.answers import refusal
from stackbuild.targets.registry.auth import Authenticator, Authorization, Scopes
from stackbuild.targets.registry.route import Route


class Connection:
    """Safe to share between threads."""

    def __init__(self, host: str, settings: Settings, reporter: Reporter, plain_http: bool) -> None:
        self.host = host
        self._route = Route(host, settings, reporter, plain_http)
        self.client = self._route.client
        self._auth = Authenticator(self._route, reporter)
        self.root, greeting = self._greet(_api_host(host))
        with greeting:
            if greeting.status_code == 404:
                hint = "Check the part of the reference before its first slash."
                raise StackbuildError("not-a-registry", f"{host} is not an image registry.", hint)
            if greeting.status_code == 401 and self._is_own(greeting.url):
                self._auth.challenged(greeting, Authorization())

    def request(self, method: str, url: str, scopes: Scopes, **options: Any) -> requests.Response:
        """A response of any status. A refused token is replaced once, as it may have expired."""
        sent = self._authorization(url, scopes)
        response = self._route.request(method, url, auth=sent, **options)
        # Storage that the registry redirects to gets no answer to a challenge of its own.
        if response.status_code == 401 and self._is_own(response.url):
            self._auth.challenged(response, sent)
            if (renewed := self._authorization(url, scopes)) != sent:
                response.close()
                return self._route.request(method, url, auth=renewed, **options)
        return response

    def upload(self, url: str, scopes: Scopes, body: Any) -> requests.Response:
        """One try, since an upload that broke off cannot be sent to the same address again."""
        headers = {"Content-Type": "application/octet-stream"}
        return self._route.put_once(
            url, data=body, headers=headers, auth=self._authorization(url, scopes)
        )

    def failure(self, response: requests.Response, what: str) -> StackbuildError:
        if response.status_code in (401, 403) and self._is_own(response.url):
            return self._auth.denial(what)
        return refusal(response, what)

    def _greet(self, host: str) -> tuple[str, requests.Response]:
        def over(scheme: str) -> tuple[str, requests.Response]:
            root = f"{scheme}://{host}/v2/"
            return root, self._route.request("GET", root, auth=Authorization())

        if self._route.plain_http:
            return over("http")
        try:
            return over("https")
        except FetchError as error:
            if self._route.is_local:
                with suppress(FetchError):
                    root, greeting = over("http")
                    if greeting.status_code != 400:  # What a TLS port says to plain HTTP.
                        return root, greeting
            if "certificate" not in error.message:
                error.hint += "\nA registry that has no TLS needs --plain-http."
            raise

    def _authorization(self, url: str, scopes: Scopes) -> Authorization:
        """requests drops it at a redirect to another host or port."""
        return self._auth.authorization(scopes) if self._is_own(url) else Authorization()

    def _is_own(self, url: str) -> bool:
        return _origin(url) == _origin(self.root)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(usual_port)


def _api_host(host: str) -> str:
    """Docker's own registry answers at another host than the one in its images' names."""
    if not host.startswith("docker."):  # Spares every other registry a slow import.
        return host
    from docker import auth

    return urlsplit(auth.INDEX_URL).netloc if host == auth.INDEX_NAME else host
