"""Parses a REF: `HOST/REPOSITORY[:TAG][@DIGEST]`, or a name in the configured registry."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from stackbuild.base.errors import InputError
from stackbuild.base.settings import read_setting
from stackbuild.model.manifest import DIGEST

REGISTRY_VARIABLE = "STACKBUILD_REGISTRY"
DEFAULT_TAG = "latest"

_NAME = "{name}"
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_HOST = rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\])(:(?P<port>[0-9]{{1,5}}))?"
_PART = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_TAG = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}"
_REFERENCE = (
    rf"(?P<host>(?i:{_HOST}))/(?P<repository>(?i:{_PART}(/{_PART})*))"
    rf"(:(?P<tag>{_TAG}))?(@(?P<digest>{DIGEST}))?"
)
_LONGEST = 512
_EXAMPLE = "registry.example.org/lab"


@dataclass(frozen=True)
class Reference:
    host: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @property
    def version(self) -> str:
        """The digest or tag that the registry is asked for."""
        return self.digest or self.tag or DEFAULT_TAG

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if self.digest else ':'}{self.version}"


def looks_like_reference(text: str) -> bool:
    """Returns whether `text` starts with a registry, rather than naming a stack or a file."""
    host, slash, rest = _strip_scheme(text).partition("/")
    is_file = Path(rest).suffix.lower() in (".wsl", ".yaml", ".yml")
    return bool(slash and _is_host(host) and not is_file)


def configured_registry() -> str | None:
    """Returns the `registry` setting as a reference, with `{name}` for the stack's name."""
    found = read_setting("registry")
    if not found or not (setting := _strip_scheme(found.value)):
        return None
    pattern = setting if _NAME in setting else f"{setting}/{_NAME}"
    if not _parse(pattern.replace(_NAME, "name")):
        raise InputError(
            "bad-registry",
            f"{found.origin} is {_hide_login(setting)}, which is not a registry and a path in it.",
            f"Write it like {_EXAMPLE}, or {_EXAMPLE}/stacks:{_NAME} for one repository.",
        )
    return pattern


def parse_reference(text: str) -> Reference:
    full = _strip_scheme(text)
    host, slash, _ = full.partition("/")
    if not (slash and _is_host(host)) and "@" not in (host if slash else ""):
        full = _in_configured_registry(full)
    if reference := _parse(full):
        return reference
    raise InputError(
        "bad-reference",
        f"`{_hide_login(full)}` is not a reference to an image.",
        f"Write it like {_EXAMPLE}/NAME, with :TAG or @sha256:DIGEST if you wish, and no login.",
    )


def _in_configured_registry(text: str) -> str:
    pattern = configured_registry()
    if not pattern:
        raise InputError(
            "no-registry",
            f"`{_hide_login(text)}` names no registry, and {REGISTRY_VARIABLE} is not set.",
            f"Write it like {_EXAMPLE}/NAME, or set {REGISTRY_VARIABLE} to the part before NAME.",
        )
    name = re.split("[:@]", text)[0]
    return pattern.replace(_NAME, name.lower()) + text[len(name) :]


def _parse(text: str) -> Reference | None:
    found = re.fullmatch(_REFERENCE, text, re.ASCII) if len(text) <= _LONGEST else None
    if not found or not _is_host(found["host"]) or not 0 < int(found["port"] or 1) < 1 << 16:
        return None
    try:
        urlsplit(f"//{found['host']}")
    except ValueError:  # The brackets do not hold an IPv6 address.
        return None
    # Repositories are lower case, while the accounts that they are named after often are not.
    host, repository = found["host"].lower(), found["repository"].lower()
    return Reference(host, repository, found["tag"], found["digest"])


def _is_host(text: str) -> bool:
    """Applies Docker's rule, by which `lab` in `lab/stack` is not a host."""
    text = text.lower()
    return bool(re.fullmatch(_HOST, text)) and (text == "localhost" or "." in text or ":" in text)


def _strip_scheme(text: str) -> str:
    """Removes the scheme and slash that come with a reference from a browser or skopeo."""
    return re.sub(r"^(https?|docker)://", "", text.strip()).rstrip("/")


def _hide_login(text: str) -> str:
    return re.sub(r"^.*@(?!sha256:)", "", text)[:_LONGEST]
