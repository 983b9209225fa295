"""Finds the Debian mirrors that this machine's apt uses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stackbuild.net.tool_config import read_config

_DEBIAN_SUITE = re.compile(
    r"(buster|bullseye|bookworm|trixie|forky|duke|sid|(old)*stable|testing|unstable)"
    r"(?P<security>-security|/updates)?"
)
_ONE_LINE_SOURCE = re.compile(
    r"^[ \t]*deb[ \t]+(?:\[(?P<options>[^\]\n]*)\][ \t]*)?"
    r"(?P<uri>[^\s#]+)[ \t]+(?P<suite>[^\s#]+)(?P<components>[^#\n]*)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _AptSource:
    uri: str
    suite: str
    components: list[str]
    signed_by: str


def apt_archives(etc: Path, *, security: bool) -> Iterator[str]:
    """Yields mirrors of Debian's own archive. Any release counts, as one archive holds them all."""
    parts = sorted((etc / "apt/sources.list.d").glob("*"))
    for path in (etc / "apt/sources.list", *parts):
        for source in _apt_sources(path):
            suite = _DEBIAN_SUITE.fullmatch(source.suite)
            if suite and bool(suite["security"]) == security and _is_official(source, path):
                yield from _web_addresses(source.uri)


def _apt_sources(path: Path) -> Iterator[_AptSource]:
    if path.suffix == ".list":
        for line in _ONE_LINE_SOURCE.finditer(read_config(path)):
            key = (line["options"] or "").partition("signed-by=")[2]
            yield _AptSource(line["uri"], line["suite"], line["components"].split(), key)
    elif path.suffix == ".sources":
        from debian.deb822 import Deb822

        for stanza in Deb822.iter_paragraphs(read_config(path).splitlines(), use_apt_pkg=False):
            enabled = stanza.get("Enabled", "").lower() not in ("no", "false")
            if enabled and "deb" in stanza.get("Types", "").split():
                components, key = stanza.get("Components", "").split(), stanza.get("Signed-By", "")
                for uri in stanza.get("URIs", "").split():
                    for suite in stanza.get("Suites", "").split():
                        yield _AptSource(uri, suite, components, key)


def _is_official(source: _AptSource, listed_in: Path) -> bool:
    """Tells Debian's archive from third-party ones, which use the same suite names."""
    if "main" not in source.components:
        return False
    if source.signed_by:
        return "debian-archive-" in source.signed_by
    has_debian_path = source.uri.rstrip("/").endswith(("/debian", "/debian-security"))
    return has_debian_path or listed_in.name in ("sources.list", "debian.sources", "debian.list")


def _web_addresses(uri: str) -> list[str]:
    uris = [uri]
    if uri.startswith("mirror+file:"):  # Debian's cloud images keep their addresses in a list.
        listing = Path(re.sub(r"^mirror\+file:(//)?", "", uri))
        uris = [line.partition("\t")[0].strip() for line in read_config(listing).splitlines()]
    return [uri for uri in uris if uri.startswith(("http://", "https://"))]
