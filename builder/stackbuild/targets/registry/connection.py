"""Sends requests to one registry, with the credentials that it asks for."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.net.errors import FetchError
from stackbuild.targets.registry.auth import Authenticator, Authorization, Scopes
from stackbuild.targets.registry.client import RegistryClient, response_error


class Connection:
    """An authenticated connection to a registry. Threads may share it."""

    def __init__(self, host: str, settings: Settings, reporter: Reporter, plain_http: bool) -> None:
        self.host = host
        self.client = RegistryClient(host, settings, reporter, plain_http)
        self._auth = Authenticator(self.client, reporter)
        self.root, response = self._ping(_api_host(host))
        with response:
            if response.status_code == 404:
                hint = "Check the part of the reference before its first slash."
                raise StackbuildError("not-a-registry", f"{host} is not an image registry.", hint)
            if response.status_code == 401 and self._is_own(response.url):
                self._auth.record_challenge(response, Authorization())

    def request(self, method: str, url: str, scopes: Scopes, **options: Any) -> requests.Response:
        """Returns the response whatever its status. A refused token is renewed once."""
        sent = self._authorization(url, scopes)
        response = self.client.request(method, url, auth=sent, **options)
        # A challenge from storage that the registry redirects to is never answered.
        if response.status_code == 401 and self._is_own(response.url):
            self._auth.record_challenge(response, sent)
            if (renewed := self._authorization(url, scopes)) != sent:
                response.close()
                return self.client.request(method, url, auth=renewed, **options)
        return response

    def upload(self, url: str, scopes: Scopes, body: Any) -> requests.Response:
        headers = {"Content-Type": "application/octet-stream"}
        return self.client.put_once(
            url, data=body, headers=headers, auth=self._authorization(url, scopes)
        )

    def error_for(self, response: requests.Response, what: str) -> StackbuildError:
        if response.status_code in (401, 403) and self._is_own(response.url):
            return self._auth.access_error(what)
        return response_error(response, what)

    def _ping(self, host: str) -> tuple[str, requests.Response]:
        """Returns the API's root and its response. A local registry may turn out to lack TLS."""

        def get_root(scheme: str) -> tuple[str, requests.Response]:
            root = f"{scheme}://{host}/v2/"
            return root, self.client.request("GET", root, auth=Authorization())

        if self.client.plain_http:
            return get_root("http")
        try:
            return get_root("https")
        except FetchError as error:
            if self.client.is_local:
                with suppress(FetchError):
                    root, response = get_root("http")
                    if response.status_code != 400:  # A TLS port answers plain HTTP with 400.
                        return root, response
            if not error.is_certificate_error:
                error.hint += "\nA registry that has no TLS needs --plain-http."
            raise

    def _authorization(self, url: str, scopes: Scopes) -> Authorization:
        """Returns credentials for the registry's own URLs. requests drops them at other hosts."""
        return self._auth.authorization(scopes) if self._is_own(url) else Authorization()

    def _is_own(self, url: str) -> bool:
        return _origin(url) == _origin(self.root)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(usual_port)


def _api_host(host: str) -> str:
    """Returns the API's host, which for Docker Hub differs from the one in image names."""
    if not host.startswith("docker."):  # Other registries skip the slow import.
        return host
    from docker import auth

    return urlsplit(auth.INDEX_URL).netloc if host == auth.INDEX_NAME else host
