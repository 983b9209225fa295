"""Reads the versions and licences of an image's Debian packages and wheels from its files."""

import posixpath
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass

from debian.deb822 import Deb822
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from stackbuild.base.progress import Reporter
from stackbuild.build.reuse import layer_kinds
from stackbuild.model import places
from stackbuild.model.image import Image
from stackbuild.rootfs.scan import read_merged_files
from stackbuild.store.store import Store

_STATUS = "/var/lib/dpkg/status"
_DOCS = "/usr/share/doc"
_WANTED = re.compile(
    rf"{_STATUS}|{_DOCS}/[^/]+(/copyright)?"
    rf"|{places.site_packages('[0-9.]+')}/[^/]+\.dist-info/METADATA"
)
_SIZE_LIMIT = 16 << 20
_MAX_LICENCE_NAME = 100
"""A longer `License` is the licence's text."""


@dataclass(frozen=True)
class InstalledDeb:
    name: str
    version: str
    architecture: str
    source: str | None
    licences: tuple[str, ...]


@dataclass(frozen=True)
class ImageMetadata:
    debian: tuple[InstalledDeb, ...]
    wheel_licences: dict[str, tuple[str, ...]]
    """The licences of each wheel, by normalised name."""


def read_metadata(store: Store, image: Image, reporter: Reporter) -> ImageMetadata:
    # The lock has the licences of conda's packages, which saves decompressing CUDA.
    kinds = layer_kinds(store, image)
    layers = [x for x in image.layers if kinds.get(x.diff_id) not in ("conda", "bytecode")]
    with reporter.task(f"reading {image.name}", None) as advance:
        found = read_merged_files(store, layers, _read_member, advance)
    texts = {path: x.decode(errors="replace") for path, x in found.items() if isinstance(x, bytes)}
    links = {path: x for path, x in found.items() if isinstance(x, str)}
    wheels = (_wheel_licences(text) for path, text in texts.items() if path.endswith("/METADATA"))
    return ImageMetadata(tuple(_debian_packages(texts, links)), dict(wheels))


def _read_member(
    path: str, member: tarfile.TarInfo, content: Iterator[bytes]
) -> bytes | str | None:
    """Returns a wanted file's content, or a wanted link's absolute target."""
    if not _WANTED.fullmatch(path) or member.size > _SIZE_LIMIT:
        return None
    if member.issym():
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), member.linkname))
    return b"".join(content) if member.isfile() else None


def _debian_packages(texts: dict[str, str], links: dict[str, str]) -> Iterator[InstalledDeb]:
    for entry in Deb822.iter_paragraphs(texts.get(_STATUS, ""), use_apt_pkg=False):
        is_present = not entry.get("Status", "").endswith(("config-files", "not-installed"))
        if is_present and all(key in entry for key in ("Package", "Version", "Architecture")):
            # Packages of one source often link to one folder, or to one file.
            folder = f"{_DOCS}/{entry['Package']}"
            file = f"{links.get(folder, folder)}/copyright"
            yield InstalledDeb(
                name=entry["Package"],
                version=entry["Version"],
                architecture=entry["Architecture"],
                source=entry.get("Source", "").partition(" ")[0] or None,
                licences=_debian_licences(texts.get(links.get(file, file), "")),
            )


def _debian_licences(text: str) -> tuple[str, ...]:
    """Returns the licences of a copyright file, if it is in Debian's machine-readable format."""
    if not text.startswith("Format:"):
        return ()
    paragraphs = (part for part in re.split(r"\n\s*\n", text) if re.search(r"(?m)^Files:", part))
    found = (re.search(r"(?m)^License:[ \t]*(\S.*)", paragraph) for paragraph in paragraphs)
    return tuple(sorted({match[1].strip() for match in found if match}))


def _wheel_licences(text: str) -> tuple[str, tuple[str, ...]]:
    fields, _ = parse_email(text)
    name = canonicalize_name(fields.get("name", ""))
    stated = (fields.get("license_expression") or fields.get("license", "")).strip()
    is_name = stated.isprintable() and len(stated) <= _MAX_LICENCE_NAME and "://" not in stated
    if stated and is_name and stated.upper() != "UNKNOWN":
        return name, (stated,)
    classes = (c for c in fields.get("classifiers", []) if c.startswith("License ::"))
    return name, tuple(sorted({c.rpartition("::")[2].strip() for c in classes} - {"OSI Approved"}))
