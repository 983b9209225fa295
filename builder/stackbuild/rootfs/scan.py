"""Read through a layer once, to learn what it holds and whether its compressed bytes can serve."""

import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple, cast

from isal import isal_zlib

from stackbuild.archives.gzip_writer import END_OF_TAR, ENDING_SIZE, GZIP_HEADER, gzip_ending
from stackbuild.archives.safety import LARGEST_METADATA, read_limited, safe_join
from stackbuild.archives.tar import Header, checked
from stackbuild.archives.tar_writer import MTIME
from stackbuild.base.files import CHUNK
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import CORES, run_all
from stackbuild.model.image import Image, Layer
from stackbuild.model.places import LOCK
from stackbuild.store.layer_reader import open_blob
from stackbuild.store.store import Store

HOST_LABEL = re.compile(r"\w+\.xattr\.security\.(selinux|ima|evm)")
"""Attributes of the machine that built a layer, which WSL's kernel refuses."""
_TO_READ = re.compile(
    rf"/etc/(passwd|group|profile|skel/\.[^/]+)|/usr/share/pam/common-[a-z-]+|{re.escape(LOCK)}"
)


class LayerEntry(NamedTuple):
    path: str
    """Absolute."""
    kind: bytes = tarfile.REGTYPE
    mode: int = 0o644
    ids: tuple[int, int] = (0, 0)
    size: int = 0
    mtime: int = MTIME
    target: str = ""
    content: bytes | None = None
    """Of the few files that a distro's own are made from, and of those."""

    @property
    def is_file(self) -> bool:
        return self.kind == tarfile.REGTYPE

    @property
    def is_folder(self) -> bool:
        return self.kind == tarfile.DIRTYPE


@dataclass(frozen=True)
class LayerScan:
    layer: Layer
    entries: tuple[LayerEntry, ...]
    size: int
    """Of the tar, without its end marker."""
    crc: int
    is_joinable: bool
    """Whether the blob, less its header and ending, is exactly those bytes as deflate blocks."""


def survey_image(store: Store, image: Image, reporter: Reporter) -> list[LayerScan]:
    def job(layer: Layer) -> LayerScan:
        survey = _survey(store, layer)
        advance(layer.size)
        return survey

    with reporter.task(f"Reading {image.name}", image.size) as advance:
        return run_all([partial(job, layer) for layer in image.layers], CORES)


def _survey(store: Store, layer: Layer) -> LayerScan:
    entries: list[LayerEntry] = []
    size = crc = 0
    has_labels = False
    with store.open_layer(layer) as stream:
        tally = _Tally(stream)
        for member, entry in _entries(tally):
            entries.append(entry)
            size, crc = tally.position, tally.crc
            has_labels |= any(map(HOST_LABEL.fullmatch, member.pax_headers))
        while tally.read(CHUNK):  # At its end, gzip checks all that it has given.
            pass
    with open_blob(store.blob_path(layer.digest)) as blob:
        header = blob.read(len(GZIP_HEADER))
        blob.seek(max(blob.seek(0, os.SEEK_END) - ENDING_SIZE, 0))
        is_ours = header == GZIP_HEADER and blob.read() == gzip_ending(crc, size)
    is_joinable = is_ours and tally.position == size + len(END_OF_TAR) and not has_labels
    return LayerScan(layer, tuple(entries), size, crc, is_joinable)


def _entries(tally: "_Tally") -> Iterator[tuple[tarfile.TarInfo, LayerEntry]]:
    """Each comes once `tally` has passed its last byte."""
    with tarfile.TarFile(fileobj=cast(IO[bytes], tally), encoding="utf-8", tarinfo=Header) as tar:
        for member in checked(tar):
            path, content = safe_join("/", member.name), None
            if member.isfile() and _TO_READ.fullmatch(path):
                content = read_limited([tally.read(min(member.size, LARGEST_METADATA + 1))])
            tally.seek(tar.offset)
            kind = tarfile.REGTYPE if member.isfile() else member.type
            target = safe_join("/", member.linkname) if member.islnk() else member.linkname
            ids, mtime = (member.uid, member.gid), int(member.mtime)
            yield (
                member,
                LayerEntry(path, kind, member.mode, ids, member.size, mtime, target, content),
            )


class _Tally:
    """A stream that goes only forwards, and sums what goes by."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.position = self.crc = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.position += len(data)
        self.crc = isal_zlib.crc32(data, self.crc)
        return data

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        while self.position < position and self.read(min(position - self.position, CHUNK)):
            pass
