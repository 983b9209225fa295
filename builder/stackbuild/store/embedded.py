"""Copies an image's own lock, recipe and local wheels into a folder laid out like a project."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from stackbuild.archives.tar import read_tar
from stackbuild.model import places
from stackbuild.model.image import Image, Layer
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import write_lock
from stackbuild.store.store import Store


@dataclass(frozen=True)
class EmbeddedFiles:
    """The copies. Only the lock exists for an image that the first release built."""

    lock: Lock
    recipe: Path
    """The recipe, with NAME.lock.json beside it."""
    layer_list: Path
    wheels_folder: Path


def embedded_files(store: Store, image: Image) -> EmbeddedFiles:
    lock = store.lock_of(image)
    wheels_folder = f"{lock.name}.wheels"
    recipe, layer_list = map(posixpath.basename, (places.RECIPE, places.LAYER_LIST))
    wheels = {
        f"{places.WHEELS}/{wheel.filename}": f"{wheels_folder}/{wheel.filename}"
        for wheel in lock.wheels
        if wheel.source == "local"
    }

    def fill(folder: Path) -> None:
        write_lock(folder / f"{lock.name}.lock.json", lock)
        # The search ends at the lock's layer, or at the wheels' layer just below it.
        names = {places.RECIPE: recipe, places.LAYER_LIST: layer_list} | wheels
        layers = reversed(image.layers)
        for layer in layers:
            _copy(store, layer, names, folder)
            if store.lock_in(layer, image.name):
                break
        if names.keys() & wheels and places.RECIPE not in names and (lower := next(layers, None)):
            _copy(store, lower, names, folder)

    folder = store.ensure_folder(store.embedded_path(image), fill)
    return EmbeddedFiles(lock, folder / recipe, folder / layer_list, folder / wheels_folder)


def _copy(store: Store, layer: Layer, names: dict[str, str], folder: Path) -> None:
    """Copies the files in `names` and removes them from it, so that the topmost copy wins."""
    with store.open_layer(layer) as stream:
        for member, content in read_tar(stream):
            if name := names.pop(f"/{member.name.lstrip('./')}", None):
                (folder / name).parent.mkdir(exist_ok=True)
                with (folder / name).open("wb") as file:
                    file.writelines(content)
