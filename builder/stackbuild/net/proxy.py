"""Finds the proxy and the extra certificates, for stackbuild and the programs that it starts."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import can_read
from stackbuild.base.settings import Setting, read_setting
from stackbuild.net import tool_config
from stackbuild.net.mirrors import validate_address

DIRECT = "none"

_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]+-----END [A-Z0-9 ]+-----")
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")


@dataclass(frozen=True)
class Proxy:
    """The proxy's address and the hosts that bypass it. If one is None, the system's applies."""

    address: Setting | None
    exempt: Setting | None

    def by_scheme(self) -> dict[str, str]:
        """Returns the proxies in the form of `urllib.request.getproxies`."""
        found = system_proxies()
        if self.address:
            schemes = () if self.address.value == DIRECT else ("http", "https")
            found = dict.fromkeys(schemes, self.address.value) | {"no": found.get("no", "")}
        if self.exempt:
            found["no"] = self.exempt.value
        return {kind: found[kind] for kind in ("http", "https", "all", "no") if found.get(kind)}

    def variables(self) -> dict[str, str]:
        return as_variables(self.by_scheme())

    def for_url(self, url: str) -> dict[str, str]:
        import urllib.request

        from requests.utils import should_bypass_proxies

        proxies = self.by_scheme()
        if self.exempt:
            host = urlsplit(url).netloc.rpartition("@")[2]
            is_exempt = urllib.request.proxy_bypass_environment(host, proxies)  # type: ignore[attr-defined]
        else:
            is_exempt = should_bypass_proxies(url, None)
        return {} if is_exempt else proxies


def as_variables(proxies: dict[str, str]) -> dict[str, str]:
    """Returns each proxy variable in lower case, for apt and git, and in upper case."""
    lower = {f"{kind}_proxy": value for kind, value in proxies.items()}
    return lower | {name.upper(): value for name, value in lower.items()}


def system_proxies() -> dict[str, str]:
    """Returns the proxies from variables such as HTTPS_PROXY, or else from Windows or macOS."""
    import urllib.request  # It is slow to load, and `run` seldom needs it.

    return urllib.request.getproxies()


def load_proxy() -> Proxy:
    address = read_setting("proxy")
    if not address and not system_proxies().keys() & {"http", "https", "all"}:
        address = tool_config.configured_proxy(os.environ, tool_config.ETC)
    if address and address.value.lower() == DIRECT:
        address = replace(address, value=DIRECT)
    elif address:
        url = address.value if "://" in address.value else f"http://{address.value}"
        address = replace(address, value=validate_address(url, address.origin))
    if exempt := read_setting("no-proxy"):
        exempt = replace(exempt, value=",".join(re.findall(r"[^\s,;]+", exempt.value)))
    return Proxy(address, exempt)


def load_certificates() -> Setting | None:
    """Returns the PEM file or folder of authorities to trust in addition to the system's."""
    found = next(filter(None, _certificate_sources()), None)
    if found and not os.path.exists(found.value):  # noqa: PTH110
        raise StackbuildError(
            "bad-certificates",
            f"{found.origin} names {found.value}, which does not exist.",
            "Point it at a PEM file of certificates, or unset it.",
        )
    return found and replace(found, value=str(Path(found.value).absolute()))


def _certificate_sources() -> Iterator[Setting | None]:
    yield read_setting("certificates")
    yield from (Setting(os.environ[v], v) for v in _BUNDLE_VARIABLES if os.environ.get(v))
    yield tool_config.configured_certificates(os.environ, tool_config.ETC)


def trusted_authorities() -> bytes:
    """Returns the system's authorities and the configured ones, as PEM."""
    import ssl

    system = ssl.create_default_context().get_ca_certs(binary_form=True)
    pem = "".join(map(ssl.DER_cert_to_PEM_cert, system)).encode()
    if not (found := load_certificates()):
        return pem
    # OpenSSL would list neither a folder's certificates nor a self-signed server certificate.
    path = Path(found.value)
    files = filter(can_read, sorted(path.iterdir()) if path.is_dir() else [path])
    own = [block for file in files for block in _CERTIFICATE.findall(file.read_bytes())]
    if not own and not path.is_dir():
        raise _not_pem_error(found)
    return pem + b"".join(block + b"\n" for block in dict.fromkeys(own))


def require_pem(certificates: Setting) -> None:
    """Rejects a bad file early. OpenSSL would fail at the handshake, as if the server were bad."""
    path = Path(certificates.value)
    if path.is_file() and not (can_read(path) and b"CERTIFICATE-----" in path.read_bytes()):
        raise _not_pem_error(certificates)


def _not_pem_error(found: Setting) -> InputError:
    return InputError(
        "bad-certificates",
        f"{found.origin} names {found.value}, which cannot be read as PEM certificates.",
        'The file must hold "BEGIN CERTIFICATE". On Windows, export it as Base-64 X.509.',
    )


def environment_for_programs(work: Path) -> dict[str, str]:
    """Returns this process's environment, plus the proxy and certificates for uv and git."""
    environment, proxy = dict(os.environ), load_proxy()
    # They find the system's proxy themselves, since no variable can express its exceptions.
    if proxy.address or proxy.exempt:
        usual = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
        environment = {name: x for name, x in environment.items() if not usual.fullmatch(name)}
        environment |= proxy.variables()
    if not (found := load_certificates()):
        return environment
    if Path(found.value).is_dir():
        return environment | {"SSL_CERT_DIR": found.value, "GIT_SSL_CAPATH": found.value}
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    # uv and git trust only the file that is named, so the public authorities go into it too.
    others = filter(os.path.isfile, (DEFAULT_CA_BUNDLE_PATH, os.environ.get("GIT_SSL_CAINFO", "")))
    parts = [trusted_authorities(), *(Path(path).read_bytes() for path in others)]
    bundle = work / "authorities.pem"
    bundle.write_bytes(b"\n".join(parts))
    return environment | dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), str(bundle))
