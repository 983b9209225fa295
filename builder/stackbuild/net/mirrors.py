"""Where packages come from on this machine. A lock names no host, so this is asked each time."""

import ipaddress
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.masking import mask_in_messages, redact
from stackbuild.base.settings import Setting, read_settings_file, read_variable, variable_for
from stackbuild.net import tool_config as machine
from stackbuild.net.apt_sources import apt_archives

Archive = Literal["debian", "debian-security"]

SOURCES = ("pypi", "conda", "debian", "debian-security")
SNAPSHOT_STAMP = "%Y%m%dT%H%M%SZ"
SNAPSHOT_SERVICE = "https://snapshot.debian.org/archive"

_NO_SNAPSHOT = "none"
# A lock's stamp is a day after the later of its two archives was signed. By then Debian may have
# replaced a file: the security archive changes daily, and either mirror may have lagged behind.
_STEPS_BACK = tuple(timedelta(days=days) for days in (0.75, 1, 7, 30, 90))

_BETWEEN_ADDRESSES = re.compile(r"[,;]?\s+|[,;](?=https?://)")


@dataclass(frozen=True)
class Mirrors:
    """Each source's addresses, best first. Found on first use, as a warm build needs none."""

    environ: Mapping[str, str] = field(repr=False)
    etc: Path = machine.ETC
    filed: Mapping[str, Setting] = field(default_factory=dict, repr=False)
    """What the settings file gives, by the variable that overrides it."""

    @cached_property
    def pypi(self) -> tuple[str, ...]:
        return self._choose("pypi", lambda: machine.pip_index(self.environ, self.etc))

    @cached_property
    def pip_extras(self) -> tuple[str, ...]:
        """The indexes of pip's `extra-index-url`, which may have private packages."""
        urls = machine.pip_extra_indexes(self.environ, self.etc)
        return tuple(checked_address(url, "pip's `extra-index-url`") for url in urls)

    @cached_property
    def conda(self) -> tuple[str, ...]:
        """Addresses of the conda-forge channel."""
        return self._choose("conda", lambda: machine.conda_forge(self.environ, self.etc))

    @cached_property
    def debian(self) -> tuple[str, ...]:
        """Empty on a machine without Debian sources, which the snapshot service then serves."""
        return self._choose("debian", lambda: apt_archives(self.etc, security=False))

    @cached_property
    def debian_security(self) -> tuple[str, ...]:
        """The security archive's mirrors. Most sites keep one beside their main archive."""

        def from_machine() -> list[str]:
            beside = [f"{root}-security" for root in self.debian if root.endswith("/debian")]
            in_apt = list(apt_archives(self.etc, security=True))
            return [*beside, *in_apt] if self.setting("debian-mirror") else in_apt or beside

        return self._choose("debian-security", from_machine)

    def snapshot(self, archive: Archive, stamp: str) -> str | None:
        """Returns the address of the archive as it was at `stamp`, unless the setting is `none`."""
        service = self.setting("debian-snapshot") or Setting(SNAPSHOT_SERVICE)
        if service.value.lower() == _NO_SNAPSHOT:
            return None
        return f"{checked_address(service.value, service.origin)}/{archive}/{stamp}"

    def debian_roots(self, archive: Archive, stamp: str | None) -> tuple[str, ...]:
        """Returns the places to look for a locked file: the mirrors, and then the snapshots."""
        snapshots = (self.snapshot(archive, moment) for moment in _moments(stamp)) if stamp else ()
        return (*self._debian_mirrors(archive), *filter(None, snapshots))

    def debian_list_roots(self, archive: Archive, now: datetime) -> tuple[str, ...]:
        """Returns the places to look for today's package list.

        The public snapshot service does not stand in for a mirror that the user has named.
        """
        is_named = self.setting(f"{archive}-mirror") and not self.setting("debian-snapshot")
        snapshot = None if is_named else self.snapshot(archive, now.strftime(SNAPSHOT_STAMP))
        return (*self._debian_mirrors(archive), *filter(None, [snapshot]))

    def _debian_mirrors(self, archive: Archive) -> tuple[str, ...]:
        return self.debian if archive == "debian" else self.debian_security

    def setting(self, key: str) -> Setting | None:
        return read_variable(key, self.environ) or self.filed.get(key)

    def _choose(self, source: str, from_machine: Callable[[], Iterable[str]]) -> tuple[str, ...]:
        variable = variable_for(f"{source}-mirror")
        if found := self.setting(f"{source}-mirror"):
            urls, origin = _BETWEEN_ADDRESSES.split(found.value), found.origin
        else:
            urls = list(from_machine())
            origin = f"This machine's configuration ({variable} overrides it)"
        return tuple(dict.fromkeys(checked_address(url, origin) for url in urls))


def _moments(stamp: str) -> Iterator[str]:
    yield stamp
    with suppress(ValueError, OverflowError):  # A lock's stamp is only known to be digits.
        latest = datetime.strptime(stamp, SNAPSHOT_STAMP)
        yield from ((latest - step).strftime(SNAPSHOT_STAMP) for step in _STEPS_BACK)


def load_mirrors() -> Mirrors:
    return Mirrors(dict(os.environ), filed=read_settings_file())


def checked_address(url: str, origin: str) -> str:
    """`url` without its trailing slash, if it is a web address."""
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
    """Refuses an address whose hashes anyone on the way could rewrite."""
    if not is_trusted(url):
        raise StackbuildError(
            "insecure-mirror",
            f"{redact(url)} is not HTTPS, so its hashes cannot be trusted for a lock.",
            "Use its https:// address. Existing locks still build over HTTP.",
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
