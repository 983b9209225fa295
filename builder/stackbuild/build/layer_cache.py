"""Remember which layer a set of inputs gave, so that no stack makes it again."""

import hashlib
import json
import zlib
from collections.abc import Callable, Collection
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stackbuild.archives.tar_writer import LayerWriter, ListedFile, Sink
from stackbuild.archives.unpacker import Unpacker
from stackbuild.base.files import scratch_path, sha256_of, write_atomically
from stackbuild.base.progress import Advance
from stackbuild.build.packages.plan import BuiltLayer
from stackbuild.model.image import Layer
from stackbuild.store.inventory import install_folder
from stackbuild.store.store import Store

ASSEMBLER_VERSION = 7
"""Raise this with any change to the bytes that given inputs produce."""
_TOOLS = ASSEMBLER_VERSION, version("isal"), version("installer")


def layer_key(*inputs: object) -> str:
    return hashlib.sha256(json.dumps([_TOOLS, inputs]).encode()).hexdigest()


def recall(store: Store, key: str) -> BuiltLayer | None:
    file = store.layer_records / f"{key}.json"
    try:
        record = _unsealed(file.read_bytes())
        layer = Layer(**record["layer"])
        if not _is_intact(store.blob_path(layer.digest), layer, file):
            return None
        listing = {path: ListedFile(*listed) for path, listed in record["listing"].items()}
        return BuiltLayer(
            layer, listing, [(path, ListedFile(*by)) for path, by in record["left_out"]]
        )
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def remember(store: Store, key: str, built: BuiltLayer) -> None:
    record = {"layer": asdict(built.layer), "listing": built.listing, "left_out": built.left_out}
    write_atomically(store.layer_records / f"{key}.json", _sealed(json.dumps(record).encode()))


def _sealed(document: bytes) -> bytes:
    """With a checksum for its first field, as a changed listing would give another image."""
    return b'{"crc32": %d, %s' % (zlib.crc32(document), document[1:])


def _unsealed(content: bytes) -> Any:
    record = json.loads(content)
    if "crc32" in record and content != _sealed(b"{" + content.partition(b", ")[2]):
        raise ValueError("the record is damaged")
    return record


def _is_intact(blob: Path, layer: Layer, record: Path) -> bool:
    """Hashing gigabytes would slow every build, so only a blob newer than its record is read."""
    status = blob.stat()
    if status.st_size != layer.size:
        return False
    if status.st_mtime_ns > record.stat().st_mtime_ns:
        if sha256_of(blob) != layer.descriptor.sha256:
            return False
        record.touch()
    return True


def write_layer(
    store: Store,
    fill: Callable[[LayerWriter], None],
    advance: Advance,
    omit: Collection[str] = (),
    *,
    unpack: bool = False,
) -> BuiltLayer:
    """With `unpack` the files also go to disk, which spares decoding the layer to run it."""
    if not unpack:
        return _write(store, fill, advance, omit, None)
    with scratch_path(store.unpacked) as draft:
        draft.mkdir()
        built = _write(store, fill, advance, omit, Unpacker(draft))
        install_folder(store, draft, store.unpacked_path(built.layer))
    return built


def _write(
    store: Store,
    fill: Callable[[LayerWriter], None],
    advance: Advance,
    omit: Collection[str],
    unpacker: Unpacker | None,
) -> BuiltLayer:
    listing: dict[str, ListedFile] = {}
    left_out: list[tuple[str, ListedFile]] = []

    def write(sink: Sink) -> None:
        writer = LayerWriter(sink, advance, omit, unpacker)
        fill(writer)
        writer.close()
        listing.update(writer.listing)
        left_out.extend(writer.left_out)

    return BuiltLayer(store.add_layer(write), listing, left_out)
