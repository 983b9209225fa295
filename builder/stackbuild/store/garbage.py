"""What an image needs of the store, and what no image does."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.base.files import SCRATCH_NAME, delete, scratch_path
from stackbuild.base.holds import lock_if_free
from stackbuild.model.image import Image
from stackbuild.store.inventory import SUFFIX, inventory_of
from stackbuild.store.layout import hex_of

if TYPE_CHECKING:
    from stackbuild.store.store import Store

HASH = "[0-9a-f]{64}"
DRAFT = rf"{HASH}(\.lock)?"
"""A download that is on its way, and its lock."""


def blobs_of(store: "Store", image: Image) -> list[Path]:
    digests = (image.digest, image.config_digest, *(layer.digest for layer in image.layers))
    return [store.blob_path(digest) for digest in digests]


def trees_of(store: "Store", image: Image) -> list[Path]:
    """Where its root and its layers are, once they are unpacked, and their inventories."""
    folders = [store.root_path(image.layers), *map(store.unpacked_path, image.layers)]
    return [*folders, *map(inventory_of, folders)]


def carried_folder(store: "Store", image: Image) -> Path:
    return store.unpacked / f"carried-{hex_of(image.digest)}"


def unused(store: "Store", images: Sequence[Image]) -> list[Path]:
    """True for as long as the caller keeps every other user of the store away."""
    needed: set[Path] = set()
    for image in images:
        needed.update(blobs_of(store, image), trees_of(store, image))
        needed.update((carried := carried_folder(store, image), inventory_of(carried)))
    layers = {layer.digest for image in images for layer in image.layers}
    needed.update(record for record, layer in recorded(store).items() if layer in layers)
    folders = store.blobs, store.layer_records, store.unpacked, store.roots
    ours = rf"(carried-)?{HASH}(\.json|\{SUFFIX})?|{SCRATCH_NAME}"
    return [path for folder in folders for path in named(folder, ours) if path not in needed]


def recorded(store: "Store") -> dict[Path, str | None]:
    """Each record's layer. A record is only a cache, so a damaged one names none."""

    def layer_in(record: Path) -> str | None:
        try:
            return str(json.loads(record.read_bytes())["layer"]["digest"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    return {record: layer_in(record) for record in named(store.layer_records, rf"{HASH}\.json")}


def named(folder: Path, pattern: str) -> list[Path]:
    """Only names that we give are ever deleted: STACKBUILD_HOME may hold a user's files too."""
    return sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name))


def discard(path: Path) -> None:
    """Deletes it, unless a running stack holds it."""
    if path.is_symlink() or not path.is_dir():
        return delete(path)
    # Moved aside first: a half-deleted folder must never pass for a whole one.
    with scratch_path(path.parent) as doomed:
        with lock_if_free(path) as is_free:
            if is_free:
                path.replace(doomed)
                delete(inventory_of(path))
        return delete(doomed)
