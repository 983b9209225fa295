"""requests, with this machine's trust store and proxy, with timeouts, and open to Ctrl-C."""

import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import requests
import truststore
from requests.adapters import HTTPAdapter

from stackbuild import __version__
from stackbuild.base.settings import Setting
from stackbuild.net.failures import malformed
from stackbuild.net.pace import PacedResponse
from stackbuild.net.proxy import Proxy, not_certificates
from stackbuild.net.waiting import response_to


class Session(requests.Session):
    """Left alone, requests ranks the usual variables above anything that it is told."""

    def __init__(
        self,
        proxy: Proxy,
        certificates: Setting | None,
        timeouts: tuple[float, float],
        note: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._proxy = proxy
        self.headers["User-Agent"] = f"stackbuild/{__version__}"
        self.verify = certificates.value if certificates else True
        for scheme in ("http://", "https://"):
            self.mount(scheme, _SystemAdapter(timeouts, note))
        if certificates and Path(certificates.value).is_file():
            _require_pem(certificates)

    def request(self, *args: Any, **kwargs: Any) -> requests.Response:
        return response_to(partial(super().request, *args, **kwargs))

    def resolve_redirects(self, resp: requests.Response, *args: Any, **kwargs: Any) -> Any:
        try:
            yield from super().resolve_redirects(resp, *args, **kwargs)
        except requests.TooManyRedirects:
            raise malformed(resp.url, "redirects in a loop") from None
        except ValueError:
            raise malformed(resp.url, "redirects to a malformed address") from None

    def merge_environment_settings(
        self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any
    ) -> Any:
        proxies = self._proxy.for_url(url)
        return {"proxies": proxies, "stream": stream, "verify": self.verify, "cert": cert}

    def rebuild_proxies(self, prepared_request: Any, proxies: Any) -> dict[str, str]:
        return self._proxy.for_url(prepared_request.url)


class _SystemAdapter(HTTPAdapter):
    def __init__(self, timeouts: tuple[float, float], note: Callable[[str], None]) -> None:
        super().__init__()
        self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._timeouts = timeouts
        self._note = note

    def get_connection_with_tls_context(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(request, *args, **kwargs)
        if "ConnectionCls" not in vars(pool):
            paced = partial(PacedResponse, server=pool.host, note=self._note)
            changes = {"response_class": staticmethod(paced)}
            pool.ConnectionCls = type("PacedConnection", (pool.ConnectionCls,), changes)
        return pool

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": self._context}

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        kwargs["timeout"] = kwargs.get("timeout") or self._timeouts
        return super().send(request, *args, **kwargs)


def _require_pem(certificates: Setting) -> None:
    """OpenSSL's own complaint would come at the first handshake, and read as the server's fault."""
    try:
        is_pem = b"CERTIFICATE-----" in Path(certificates.value).read_bytes()
    except OSError:
        is_pem = False
    if not is_pem:
        raise not_certificates(certificates)
