"""Bring the output of `docker save` into the store, in one pass.

Older engines write `ID/layer.tar`, newer ones an OCI layout whose blobs may be compressed, and
both put `manifest.json` last. So layers are known by their content and matched up at the end.
"""

import io
import json
import shutil
import tarfile
from collections.abc import Iterable
from functools import partial
from typing import IO, Any, cast

import zstandard
from isal import igzip

from stackbuild.archives.safety import limit_expansion
from stackbuild.archives.tar import Header, checked
from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import CHUNK
from stackbuild.model.image import Image, Layer
from stackbuild.model.manifest import DOCUMENT_LIMIT
from stackbuild.store.layer_reader import UNREADABLE
from stackbuild.store.store import Store

DAMAGE = (*UNREADABLE, ValueError, LookupError, TypeError, RecursionError)
"""What `read_saved` raises for an archive that is cut short, altered or of another kind."""


def import_docker_save(store: Store, name: str, chunks: Iterable[bytes]) -> Image:
    try:
        config, layers = read_docker_save(store, chunks)
    except DAMAGE as error:
        raise StackbuildError(
            "docker-failed",
            f"Docker's copy of {name} arrived incomplete or damaged: {error!r}.",
            "Check that the engine has disk space (`docker system df`), and build again.",
        ) from error
    return store.save(name, config, layers)


def read_docker_save(store: Store, chunks: Iterable[bytes]) -> tuple[dict[str, Any], list[Layer]]:
    """The image's configuration, and its layers, which are now in the store."""
    documents: dict[str, Any] = {}
    layers: dict[str, Layer] = {}
    with tarfile.open(fileobj=_Joined(chunks), mode="r|", bufsize=CHUNK, tarinfo=Header) as archive:
        for member in filter(tarfile.TarInfo.isfile, checked(archive)):
            content = cast(io.BufferedReader, archive.extractfile(member))
            if member.size <= DOCUMENT_LIMIT and content.peek(2)[:2] in (b'{"', b"[{", b"{\n"):
                documents[member.name] = json.load(content)
            elif member.name.startswith("blobs/") or member.name.endswith(".tar"):
                tar = limit_expansion(_decompressed(content), member.size)
                layer = store.add_layer(partial(shutil.copyfileobj, tar))
                layers[layer.diff_id] = layer
    config = documents[documents["manifest.json"][0]["Config"]]
    return config, [layers[diff_id] for diff_id in config["rootfs"]["diff_ids"]]


def _decompressed(content: io.BufferedReader) -> IO[bytes]:
    start = content.peek(4)
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], igzip.open(content))
    if start.startswith(zstandard.FRAME_HEADER):
        return zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)
    return content


class _Joined(io.RawIOBase):
    """Chunks as a file."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = b""

    def read(self, size: int = CHUNK, /) -> bytes:
        chunk = self._rest or next(self._chunks, b"")
        self._rest = chunk[size:]
        return chunk[:size]
