"""Records which repositories have which blobs, so that a push can mount them from there."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from stackbuild.base.files import write_atomically
from stackbuild.model.image import Image
from stackbuild.store.store import Store
from stackbuild.targets.registry.reference import Reference

FORMAT = 1


def record_blobs(store: Store, reference: Reference, image: Image) -> None:
    blobs = [layer.digest for layer in image.layers]
    record = {"format": FORMAT, "repository": reference.repository, "blobs": blobs}
    path = _folder(store, reference) / f"{_key(f'{reference.repository} {image.name}')}.json"
    write_atomically(path, json.dumps(record).encode())


def find_repositories(store: Store, reference: Reference, digest: str) -> Iterator[str]:
    """Yields the registry's repositories that had the blob. Damaged records are skipped."""
    for path in sorted(_folder(store, reference).glob("*.json")):
        try:
            record = json.loads(path.read_bytes())
            if record["format"] == FORMAT and digest in record["blobs"]:
                yield str(record["repository"])
        except (OSError, ValueError, KeyError, TypeError):
            continue


def _folder(store: Store, reference: Reference) -> Path:
    return store.registries / _key(reference.host)


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
