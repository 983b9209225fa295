"""An image as one tar that is both an OCI layout and a `docker save` archive.

Docker's classic store reads `manifest.json` and its containerd store reads `index.json`. Both
point at the same blobs, which go out as the store holds them.
"""

import json
import tarfile
from collections.abc import Iterable, Iterator

from stackbuild.archives.tar import chunks_of
from stackbuild.errors import StackbuildError
from stackbuild.image.model import INDEX_TYPE, MANIFEST_TYPE, NAME_ANNOTATION, Image
from stackbuild.image.store import Store, hex_of
from stackbuild.image.writer import MTIME


def archive_chunks(store: Store, image: Image, tag: str) -> Iterator[bytes]:
    """The tar, piece by piece. `tag` is a `NAME:TAG` with no registry or slash in it."""
    digests = [image.digest, image.config_digest, *(layer.digest for layer in image.layers)]
    try:
        sizes = {digest: store.blob_path(digest).stat().st_size for digest in digests}
    except FileNotFoundError as error:
        raise StackbuildError(
            "store-damaged", f"{image.name} lacks {error.filename}.", "Build the stack again."
        ) from None
    for name, document in _documents(image, sizes[image.digest], tag).items():
        content = json.dumps(document).encode()
        yield from _member(name, len(content), [content])
    for digest, size in sizes.items():
        with store.blob_path(digest).open("rb") as blob:
            yield from _member(_blob_name(digest), size, chunks_of(blob))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _documents(image: Image, manifest_size: int, tag: str) -> dict[str, object]:
    entry = {
        "mediaType": MANIFEST_TYPE,
        "digest": image.digest,
        "size": manifest_size,
        "annotations": {
            # The containerd store ignores RepoTags, and wants the name that Docker expands them to.
            "io.containerd.image.name": f"docker.io/library/{tag}",
            NAME_ANNOTATION: tag.partition(":")[2],
        },
    }
    classic = {
        "Config": _blob_name(image.config_digest),
        "RepoTags": [tag],
        "Layers": [_blob_name(layer.digest) for layer in image.layers],
    }
    return {
        "oci-layout": {"imageLayoutVersion": "1.0.0"},
        "index.json": {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": [entry]},
        "manifest.json": [classic],
    }


def _blob_name(digest: str) -> str:
    return f"blobs/sha256/{hex_of(digest)}"


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mtime = size, MTIME
    yield header.tobuf()
    yield from chunks
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)
