"""Join layers and files of our own into one gzipped tar, compressing as little as possible anew.

The result is a single gzip member, as some readers stop after the first.
"""

import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from isal import isal_zlib

from stackbuild.archives.gzip_writer import ENDING_SIZE, GZIP_HEADER, Deflater, gzip_ending
from stackbuild.archives.tar import read_tar
from stackbuild.base.files import CHUNK
from stackbuild.base.progress import Advance, Reporter
from stackbuild.rootfs.scan import HOST_LABEL, LayerEntry, LayerScan
from stackbuild.store.layer_reader import open_blob
from stackbuild.store.store import Store


@dataclass(frozen=True)
class LayerPart:
    """Some of a layer's entries, by position."""

    scan: LayerScan
    positions: frozenset[int]
    overwritten: frozenset[int] = frozenset()
    """Files that may come along, since a later layer writes over each."""

    @property
    def entries(self) -> list[LayerEntry]:
        return [self.scan.entries[position] for position in sorted(self.positions)]

    @property
    def is_whole(self) -> bool:
        return len(self.positions) + len(self.overwritten) == len(self.scan.entries)


def splice(
    store: Store, pieces: Iterable[LayerPart | list[LayerEntry]], label: str, reporter: Reporter
) -> Iterator[bytes]:
    """Entries that come in a list bring their own content."""
    pieces = list(pieces)
    crc = size = 0
    total = sum(piece.scan.size for piece in pieces if isinstance(piece, LayerPart))
    yield GZIP_HEADER
    with reporter.task(label, total) as advance:
        for piece in pieces:
            added: LayerScan | Deflater
            if isinstance(piece, LayerPart) and piece.is_whole and piece.scan.is_joinable:
                added = piece.scan
                yield from _blocks(store, added, advance)
            else:
                added = Deflater()
                tar = (
                    _sifted(store, piece, advance) if isinstance(piece, LayerPart) else _tar(piece)
                )
                yield from filter(None, map(added.compress, tar))
                yield added.flush()
            crc, size = isal_zlib.crc32_combine(crc, added.crc, added.size), size + added.size
    yield gzip_ending(crc, size)


def _blocks(store: Store, survey: LayerScan, advance: Advance) -> Iterator[bytes]:
    end = survey.layer.size - ENDING_SIZE
    with open_blob(store.blob_path(survey.layer.digest)) as blob:
        blob.seek(len(GZIP_HEADER))
        while chunk := blob.read(min(CHUNK, end - blob.tell())):
            yield chunk
            advance(len(chunk) * survey.size // end)


def _sifted(store: Store, part: LayerPart, advance: Advance) -> Iterator[bytes]:
    # Where a file is dropped and hard links to it are not, the first of those takes its content.
    links = [entry for entry in part.entries if entry.kind == tarfile.LNKTYPE]
    kept = {entry.path for entry in part.entries}
    heirs = {link.target: link.path for link in reversed(links) if link.target not in kept}
    with store.open_layer(part.scan.layer) as stream:
        for position, (member, content) in enumerate(read_tar(stream)):
            entry = part.scan.entries[position]
            advance(entry.size + tarfile.BLOCKSIZE)
            if entry.path in heirs:
                entry = entry._replace(path=heirs[entry.path])
            elif position not in part.positions:
                continue
            elif entry.kind == tarfile.LNKTYPE and entry.target in heirs:
                if heirs[entry.target] == entry.path:
                    continue
                entry = entry._replace(target=heirs[entry.target])
            info = _info(entry)
            info.devmajor, info.devminor = member.devmajor, member.devminor
            info.pax_headers = {
                key: value
                for key, value in member.pax_headers.items()
                if ".xattr." in key and not HOST_LABEL.fullmatch(key)
            }
            yield from _member(info, content)


def _tar(entries: Iterable[LayerEntry]) -> Iterator[bytes]:
    for entry in entries:
        yield from _member(_info(entry), [entry.content or b""])


def _info(entry: LayerEntry) -> tarfile.TarInfo:
    info = tarfile.TarInfo(entry.path[1:] or ".")
    info.type, info.mode, info.mtime = entry.kind, entry.mode, entry.mtime
    info.uid, info.gid = entry.ids
    info.size = entry.size if entry.is_file else 0
    info.linkname = entry.target[1:] if info.islnk() else entry.target
    return info


def _member(info: tarfile.TarInfo, content: Iterable[bytes]) -> Iterator[bytes]:
    yield info.tobuf(tarfile.PAX_FORMAT, "utf-8")
    yield from content
    yield bytes(-info.size % tarfile.BLOCKSIZE)
