"""Unpack layers for running. Each is unpacked once, and a root is hard links into them."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stackbuild.archives.safety import inside
from stackbuild.archives.tar import read_tar
from stackbuild.files import made_once
from stackbuild.holds import Hold
from stackbuild.image.layer_reader import open_checked_tar, unsafe_layer
from stackbuild.image.model import Layer
from stackbuild.image.store import Store, chain_id
from stackbuild.image.unpacker import Unpacker
from stackbuild.workers import CORES

WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"


def root_of(store: Store, layers: Sequence[Layer]) -> Path:
    """The file system of `layers`. It shares its files with other roots: never write to it."""

    def compose(root: Path) -> None:
        with ThreadPoolExecutor(CORES) as pool:
            for folder in pool.map(lambda layer: unpacked(store, layer), layers):
                _overlay(folder, root)

    return made_once(store.roots / chain_id(layers), compose)


def held_root(store: Store, layers: Sequence[Layer]) -> tuple[Path, Hold]:
    """`root_of`, safe from `rm`. Only unpacking it needs the rest of the store."""
    root = store.roots / chain_id(layers)
    try:
        return root, Hold(root)
    except FileNotFoundError:
        with store.in_use():
            return root, Hold(root_of(store, layers))


def unpacked(store: Store, layer: Layer) -> Path:
    """One layer's files, with its whiteouts left as they are."""
    return made_once(store.unpacked_path(layer), lambda to: extract(store, layer, to))


def extract(store: Store, layer: Layer, destination: Path) -> None:
    unpacker = Unpacker(destination)
    try:
        # Images share unpacked layers by diff_id, so a false one must not get this far.
        with open_checked_tar(store.blob_path(layer.digest), layer) as stream:
            for member, content in read_tar(stream):
                name = inside("", member.name)
                if member.isdir():
                    unpacker.folder(name)
                elif member.issym():
                    unpacker.symlink(name, member.linkname)
                elif member.islnk():
                    unpacker.hard_link(name, inside("", member.linkname))
                elif member.isfile():
                    unpacker.file(name, content, member.mode, member.mtime)
    except FileExistsError as error:
        raise unsafe_layer(layer, error) from error


def _overlay(layer: Path | str, root: Path) -> None:
    entries = list(os.scandir(layer))
    present = {path.name for path in root.iterdir()}
    whiteouts = {entry.name for entry in entries if entry.name.startswith(WHITEOUT)}
    hidden = {name.removeprefix(WHITEOUT) for name in whiteouts}
    for name in present.copy() if OPAQUE in whiteouts else present & hidden:
        _remove(root / name)
        present.remove(name)
    for entry in entries:
        if entry.name in whiteouts:
            continue
        is_folder = entry.is_dir(follow_symlinks=False)
        if entry.name in present and not (is_folder and _is_folder(root / entry.name)):
            _remove(root / entry.name)
        if is_folder:
            (folder := root / entry.name).mkdir(exist_ok=True)
            _overlay(entry.path, folder)
        else:  # Most entries come here, where a Path would take longer than the link.
            os.link(entry.path, f"{root}/{entry.name}", follow_symlinks=False)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink()
