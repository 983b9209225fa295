"""Finds this machine's mirrors, and tries them in turn. Locks name no hosts."""

import ipaddress
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import urlsplit

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.masking import mask_in_messages, redact
from stackbuild.base.settings import Setting, read_settings_file, read_variable, variable_for
from stackbuild.net import tool_config
from stackbuild.net.errors import FetchError, combine_errors

T = TypeVar("T")
Archive = Literal["debian", "debian-security"]

SOURCES = ("pypi", "conda", "debian", "debian-security")
SNAPSHOT_STAMP = "%Y%m%dT%H%M%SZ"
SNAPSHOT_SERVICE = "https://snapshot.debian.org/archive"

_NO_SNAPSHOT = "none"
# A lock's stamp is a day after the later of its two archives was signed. By then Debian may have
# replaced a file: the security archive changes daily, and either mirror may have lagged behind.
_STEPS_BACK = tuple(timedelta(days=days) for days in (0.75, 1, 7, 30, 90))

_BETWEEN_ADDRESSES = re.compile(r"[,;]?\s+|[,;](?=https?://)")


class InsecureMirrorError(StackbuildError):
    """Hashes for a lock would have come over plain HTTP."""


@dataclass(frozen=True)
class Mirrors:
    """Each source's addresses, best first. They are found lazily, as a cached build needs none."""

    environ: Mapping[str, str] = field(repr=False)
    etc: Path = tool_config.ETC
    file_settings: Mapping[str, Setting] = field(default_factory=dict, repr=False)

    @cached_property
    def pypi(self) -> tuple[str, ...]:
        return self.addresses("pypi")

    @cached_property
    def pip_extras(self) -> tuple[str, ...]:
        """The indexes of pip's `extra-index-url`, which may have private packages."""
        urls = tool_config.pip_extra_indexes(self.environ, self.etc)
        return tuple(validate_address(url, "pip's `extra-index-url`") for url in urls)

    @cached_property
    def conda(self) -> tuple[str, ...]:
        """The addresses of the conda-forge channel."""
        return self.addresses("conda")

    @cached_property
    def debian(self) -> tuple[str, ...]:
        """Debian's mirrors. If the machine has none, the snapshot service is used."""
        return self.addresses("debian")

    @cached_property
    def debian_security(self) -> tuple[str, ...]:
        return self.addresses("debian-security")

    def setting(self, key: str) -> Setting | None:
        return read_variable(key, self.environ) or self.file_settings.get(key)

    def addresses(self, source: str) -> tuple[str, ...]:
        """Returns a source's mirrors, from its setting or else from pip, conda or apt."""
        if found := self.setting(key := f"{source}-mirror"):
            urls, origin = _BETWEEN_ADDRESSES.split(found.value), found.origin
        else:
            urls, _ = self.discover(source)
            origin = f"This machine's configuration ({variable_for(key)} overrides it)"
        return tuple(dict.fromkeys(validate_address(url, origin) for url in urls))

    def discover(self, source: str) -> tuple[list[str], str]:
        """Returns the mirrors that pip, conda or apt would use, and where they were found."""
        if source == "pypi":
            return tool_config.pip_index(self.environ, self.etc)
        if source == "conda":
            return tool_config.conda_forge(self.environ, self.etc)
        in_apt = list(tool_config.apt_archives(self.etc, security=source == "debian-security"))
        if source == "debian":
            return in_apt, "apt's sources"
        # Most sites keep the security archive beside the main one.
        beside = [f"{root}-security" for root in self.debian if root.endswith("/debian")]
        if main := self.setting("debian-mirror"):
            return [*beside, *in_apt], f"beside {main.origin}, and apt's sources"
        return in_apt or beside, "apt's sources"

    def snapshot(self, archive: Archive, stamp: str) -> str | None:
        """Returns the address of the archive as it was at `stamp`, unless the setting is `none`."""
        service = self.setting("debian-snapshot") or Setting(SNAPSHOT_SERVICE)
        if service.value.lower() == _NO_SNAPSHOT:
            return None
        return f"{validate_address(service.value, service.origin)}/{archive}/{stamp}"

    def debian_roots(self, archive: Archive, stamp: str | None) -> tuple[str, ...]:
        """Returns the places to look for a locked file: the mirrors, and then the snapshots."""
        snapshots = (
            (self.snapshot(archive, each) for each in _snapshot_stamps(stamp)) if stamp else ()
        )
        return (*self._debian_mirrors(archive), *filter(None, snapshots))

    def debian_list_roots(self, archive: Archive, now: datetime) -> tuple[str, ...]:
        """Returns the places to look for today's package list.

        The public snapshot service is not used in place of a mirror that the user has named.
        """
        is_named = self.setting(f"{archive}-mirror") and not self.setting("debian-snapshot")
        snapshot = None if is_named else self.snapshot(archive, now.strftime(SNAPSHOT_STAMP))
        return (*self._debian_mirrors(archive), *filter(None, [snapshot]))

    def _debian_mirrors(self, archive: Archive) -> tuple[str, ...]:
        return self.debian if archive == "debian" else self.debian_security


def _snapshot_stamps(stamp: str) -> Iterator[str]:
    yield stamp
    with suppress(ValueError, OverflowError):  # A lock's stamp is only known to be digits.
        latest = datetime.strptime(stamp, SNAPSHOT_STAMP)
        yield from ((latest - step).strftime(SNAPSHOT_STAMP) for step in _STEPS_BACK)


def load_mirrors() -> Mirrors:
    return Mirrors(dict(os.environ), file_settings=read_settings_file())


def try_mirrors(
    mirrors: Sequence[str], attempt: Callable[[str], T], what: str, not_found_hint: str
) -> Iterator[T]:
    """Yields `attempt(mirror)` for each mirror that works, and raises if none does.

    A mirror is tried only when its result is asked for, so `next` stops at the first that works.
    """
    errors = []
    for mirror in mirrors:
        try:
            yield attempt(mirror)
        except FetchError as error:
            errors.append(error)
        except InsecureMirrorError as error:
            errors.append(FetchError(error.code, error.message, error.hint))
    if len(errors) == len(mirrors):
        code = errors[0].code if errors else "not-found"
        hint = not_found_hint if code == "not-found" else errors[0].hint
        raise combine_errors([FetchError(code, f"Cannot get {what}.", hint), *errors])


def validate_address(url: str, origin: str) -> str:
    """Returns `url` without its trailing slash. Raises unless it is a web address."""
    mask_in_messages(url)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        # Without a scheme, redact() would not see the credentials.
        shown = redact(url) if "://" in url else url.rpartition("@")[2]
        raise InputError(
            "bad-mirror",
            f"{origin} names {shown}, which is not an http:// or https:// address.",
            "Write it like https://example.org/path, with any password percent-encoded.",
        )
    return url.rstrip("/")


def is_trusted(url: str) -> bool:
    """Returns whether the address uses HTTPS, or stays on this machine."""
    parts = urlsplit(url)
    return parts.scheme == "https" or is_loopback(parts.hostname or "")


def require_trusted(url: str) -> None:
    """Raises for plain HTTP, where anyone on the network path could change the hashes."""
    if not is_trusted(url):
        raise InsecureMirrorError(
            "insecure-mirror",
            f"{redact(url)} is not HTTPS, so its hashes cannot be trusted for a lock.",
            "Use its https:// address. Existing locks still build over HTTP.",
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
