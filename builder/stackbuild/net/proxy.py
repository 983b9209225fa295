"""The proxy and the certificates of this machine's link, for every program that uses it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import can_read
from stackbuild.base.settings import Setting, describe_setting, read_setting
from stackbuild.net import tool_config as machine
from stackbuild.net.mirrors import checked_address

DIRECT = "none"

_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]+-----END [A-Z0-9 ]+-----")
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "PIP_CERT")


@dataclass(frozen=True)
class Proxy:
    """Where the usual variables or the system name the proxy, `address` is None."""

    address: Setting | None
    exempt: Setting | None

    def by_scheme(self) -> dict[str, str]:
        """As `urllib.request.getproxies` gives it."""
        found = usual_proxies()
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
    """apt and git read the lower case, and other programs the upper."""
    lower = {f"{kind}_proxy": value for kind, value in proxies.items()}
    return lower | {name.upper(): value for name, value in lower.items()}


def usual_proxies() -> dict[str, str]:
    """From HTTPS_PROXY and its like, or else the settings of Windows or macOS."""
    import urllib.request  # Slow to load, and `run` seldom needs it.

    return urllib.request.getproxies()


def load_proxy() -> Proxy:
    address = read_setting("proxy")
    if not address and not usual_proxies().keys() & {"http", "https", "all"}:
        address = machine.proxy(os.environ, machine.ETC)
    if address and address.value.lower() == DIRECT:
        address = Setting(DIRECT, address.origin)
    elif address:
        url = address.value if "://" in address.value else f"http://{address.value}"
        address = Setting(checked_address(url, address.origin), address.origin)
    if exempt := read_setting("no-proxy"):
        exempt = Setting(",".join(re.findall(r"[^\s,;]+", exempt.value)), exempt.origin)
    return Proxy(address, exempt)


def certificates() -> Setting | None:
    """Authorities to trust besides the system's: a PEM file, or a folder of them."""
    found = next(filter(None, _named_certificates()), None)
    if found and not os.path.exists(found.value):  # noqa: PTH110
        raise StackbuildError(
            "bad-certificates",
            f"{found.origin} names {found.value}, which does not exist.",
            "Point it at a PEM file of certificates, or unset it.",
        )
    return found and Setting(str(Path(found.value).absolute()), found.origin)


def _named_certificates() -> Iterator[Setting | None]:
    yield read_setting("certificates")
    yield from (Setting(os.environ[v], v) for v in _BUNDLE_VARIABLES if os.environ.get(v))
    yield machine.certificates(os.environ, machine.ETC)


def trusted_authorities() -> bytes:
    """The system's and the named ones, as PEM."""
    import ssl

    system = ssl.create_default_context().get_ca_certs(binary_form=True)
    pem = "".join(map(ssl.DER_cert_to_PEM_cert, system)).encode()
    if not (found := certificates()):
        return pem
    # Read as text: OpenSSL lists neither a folder's, nor a server's own self-signed one.
    path = Path(found.value)
    files = filter(can_read, sorted(path.iterdir()) if path.is_dir() else [path])
    own = [block for file in files for block in _CERTIFICATE.findall(file.read_bytes())]
    if not own and not path.is_dir():
        raise not_certificates(found)
    return pem + b"".join(block + b"\n" for block in dict.fromkeys(own))


def not_certificates(found: Setting) -> InputError:
    return InputError(
        "bad-certificates",
        f"{found.origin} names {found.value}, which cannot be read as PEM certificates.",
        'The file must hold "BEGIN CERTIFICATE". On Windows, export it as Base-64 X.509.',
    )


def environment_for_programs(work: Path) -> dict[str, str]:
    """This process's, with the link in the variables that uv and git read."""
    environment, proxy = dict(os.environ), load_proxy()
    # The system's proxy is left to them, as its exceptions have no form in a variable.
    if proxy.address or proxy.exempt:
        usual = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
        environment = {name: x for name, x in environment.items() if not usual.fullmatch(name)}
        environment |= proxy.variables()
    if not (found := certificates()):
        return environment
    if Path(found.value).is_dir():
        return environment | {"SSL_CERT_DIR": found.value, "GIT_SSL_CAPATH": found.value}
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    # They trust a named file alone, so the public authorities go into it too.
    others = filter(os.path.isfile, (DEFAULT_CA_BUNDLE_PATH, os.environ.get("GIT_SSL_CAINFO", "")))
    parts = [trusted_authorities(), *(Path(path).read_bytes() for path in others)]
    bundle = work / "authorities.pem"
    bundle.write_bytes(b"\n".join(parts))
    return environment | dict.fromkeys(("SSL_CERT_FILE", "GIT_SSL_CAINFO"), str(bundle))


CHECK_NETWORK = (
    f"Check the network, and {describe_setting('proxy')} if you need a proxy, then run this again."
)
NAME_AUTHORITY = (
    "Name a PEM file with its authority's certificate in"
    f" {describe_setting('certificates')} or SSL_CERT_FILE."
)
