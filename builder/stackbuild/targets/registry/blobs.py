"""Orders an image's layers for transfer, and records which repositories have them."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from stackbuild.base.files import write_atomically
from stackbuild.model.image import Image, Layer
from stackbuild.store.store import Store
from stackbuild.targets.registry.reference import Reference

STREAMS = 4

_HISTORY_PREFIX = "stackbuild: "
_RECORD_FORMAT = 1


def labelled_layers(image: Image) -> dict[Layer, str]:
    """Returns each layer's label, largest first, so that no large one is left until last."""
    try:
        steps = [step for step in image.config["history"] if not step.get("empty_layer")]
        commands = {x: str(step["created_by"]) for x, step in zip(image.layers, steps, strict=True)}
    except (KeyError, TypeError, AttributeError, ValueError):  # A history is optional.
        commands = {}
    labels = {}
    for layer in sorted(image.layers, key=lambda layer: -layer.size):
        command = commands.get(layer, "")
        has_label = command.startswith(_HISTORY_PREFIX) and command.isprintable()
        labels[layer] = command.removeprefix(_HISTORY_PREFIX) if has_label else layer.digest[:19]
    return labels


def record_blobs(store: Store, reference: Reference, image: Image) -> None:
    """Notes that the repository has the image's layers, so that a later push can mount them."""
    blobs = [layer.digest for layer in image.layers]
    record = {"format": _RECORD_FORMAT, "repository": reference.repository, "blobs": blobs}
    path = _folder(store, reference) / f"{_key(f'{reference.repository} {image.name}')}.json"
    write_atomically(path, json.dumps(record).encode())


def find_repositories(store: Store, reference: Reference, digest: str) -> Iterator[str]:
    """Yields the registry's repositories that had the blob. Damaged records are skipped."""
    for path in sorted(_folder(store, reference).glob("*.json")):
        try:
            record = json.loads(path.read_bytes())
            if record["format"] == _RECORD_FORMAT and digest in record["blobs"]:
                yield str(record["repository"])
        except (OSError, ValueError, KeyError, TypeError):
            continue


def _folder(store: Store, reference: Reference) -> Path:
    return store.registries / _key(reference.host)


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
