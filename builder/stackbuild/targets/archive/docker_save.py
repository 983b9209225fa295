"""Brings the output of `docker save` into the store, in one pass.

Older engines write `ID/layer.tar`, newer ones an OCI layout whose blobs may be compressed, and
both put `manifest.json` last. So layers are identified by their content and matched up at the end.
"""

import io
import json
import shutil
from collections.abc import Iterable
from functools import partial
from typing import Any, cast

from stackbuild.archives.streams import DAMAGED_STREAM_ERRORS, decompress, stream_of
from stackbuild.archives.tar import read_tar
from stackbuild.base.errors import StackbuildError
from stackbuild.model.image import Image, Layer
from stackbuild.model.manifest import DOCUMENT_LIMIT
from stackbuild.store.store import Store

BAD_ARCHIVE_ERRORS = (*DAMAGED_STREAM_ERRORS, ValueError, LookupError, TypeError, RecursionError)
"""What reading an archive raises if it is truncated, altered or of another kind."""
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


def import_docker_save(store: Store, name: str, chunks: Iterable[bytes]) -> Image:
    try:
        config, layers = read_docker_save(store, chunks)
    except BAD_ARCHIVE_ERRORS as error:
        raise StackbuildError(
            "docker-failed",
            f"Docker's copy of {name} arrived incomplete or damaged: {error!r}.",
            "Check that the engine has disk space (`docker system df`), and build again.",
        ) from error
    return store.save(name, config, layers)


def read_docker_save(store: Store, chunks: Iterable[bytes]) -> tuple[dict[str, Any], list[Layer]]:
    """Adds the layers to the store, and returns the image's configuration and its layers."""
    documents: dict[str, Any] = {}
    layers: dict[str, Layer] = {}
    for member, content in read_tar(stream_of(chunks)):
        if not member.isfile():
            continue
        file = io.BufferedReader(cast(io.RawIOBase, stream_of(content)))
        start = file.peek(2)[:2]
        if member.size <= DOCUMENT_LIMIT and start in (b'{"', b"[{", b"{\n"):
            documents[member.name] = json.loads(file.read(member.size))
        elif member.name.startswith("blobs/") or member.name.endswith(".tar"):
            tar = decompress(file, _COMPRESSIONS.get(start, "tar"), member.size)
            layer = store.add_layer(partial(shutil.copyfileobj, tar))
            layers[layer.diff_id] = layer
    config = documents[documents["manifest.json"][0]["Config"]]
    return config, [layers[diff_id] for diff_id in config["rootfs"]["diff_ids"]]
