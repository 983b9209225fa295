"""Each setting's value on this machine, and where it came from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from stackbuild.base.errors import StackbuildError
from stackbuild.base.masking import mask_in_messages, mask_tokens, redact
from stackbuild.base.settings import KEYS, Setting, read_setting, variable_for
from stackbuild.compat.torch_index import torch_index
from stackbuild.net import proxy as link
from stackbuild.net import tool_config as machine
from stackbuild.net.client import retry_seconds
from stackbuild.net.mirrors import (
    SNAPSHOT_SERVICE,
    SOURCES,
    Mirrors,
    load_mirrors,
)

_DEFAULT = "the default"
_USUAL_PROXY = "the usual variables, or the system"


@dataclass(frozen=True)
class InEffect:
    key: str
    variable: str
    values: tuple[str, ...]
    """With no credentials."""
    origin: str | None
    problem: str | None = None


def in_effect() -> list[InEffect]:
    mirrors = load_mirrors()
    finders: dict[str, Callable[[], Setting | None]] = {
        **{f"{source}-mirror": partial(_mirror, mirrors, source) for source in SOURCES},
        "debian-snapshot": partial(_snapshot, mirrors),
        "torch-index": torch_index,
        "proxy": _proxy,
        "no-proxy": _no_proxy,
        "certificates": link.certificates,
        "retry-seconds": retry_seconds,
    }
    return [_row(key, finders.get(key) or partial(read_setting, key)) for key in KEYS]


def _row(key: str, find: Callable[[], Setting | None]) -> InEffect:
    try:
        found = find()
    except StackbuildError as error:
        return InEffect(key, variable_for(key), (), None, error.message)
    if not found:
        return InEffect(key, variable_for(key), (), None)
    if key in ("certificates", "debian-keyring"):
        return InEffect(key, variable_for(key), (found.value,), found.origin)
    for address in found.value.split():
        mask_in_messages(address)
    # A registry or a proxy may be written without the scheme that redact() looks for.
    words = (redact(x) if "://" in x else x.rpartition("@")[2] for x in found.value.split())
    return InEffect(key, variable_for(key), tuple(map(mask_tokens, words)), found.origin)


def _mirror(mirrors: Mirrors, source: str) -> Setting | None:
    if not (addresses := " ".join(getattr(mirrors, source.replace("-", "_")))):
        return None
    if given := mirrors.setting(f"{source}-mirror"):
        origin = given.origin
    elif source == "pypi":
        is_set = machine.configured_pip_index(mirrors.environ, mirrors.etc)
        origin = "pip's `index-url`" if is_set else _DEFAULT
        origin = "PIP_INDEX_URL" if mirrors.environ.get("PIP_INDEX_URL", "").strip() else origin
    elif source == "conda":
        is_set_up = machine.configured_conda_forge(mirrors.environ, mirrors.etc)
        origin = "conda's configuration" if is_set_up else _DEFAULT
    elif source == "debian-security" and (main := mirrors.setting("debian-mirror")):
        origin = f"beside {main.origin}, and apt's sources"
    else:
        origin = "apt's sources"
    return Setting(addresses, origin)


def _snapshot(mirrors: Mirrors) -> Setting:
    return mirrors.setting("debian-snapshot") or Setting(SNAPSHOT_SERVICE)


def _proxy() -> Setting | None:
    proxy = link.load_proxy()
    usual = " ".join(dict.fromkeys(v for kind, v in proxy.by_scheme().items() if kind != "no"))
    return proxy.address or (Setting(usual, _USUAL_PROXY) if usual else None)


def _no_proxy() -> Setting | None:
    usual = link.usual_proxies().get("no")
    return link.load_proxy().exempt or (Setting(usual, "NO_PROXY") if usual else None)
