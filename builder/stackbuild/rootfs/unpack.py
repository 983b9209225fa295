"""Unpack layers for running. Each is unpacked once, and a root is hard links into them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from stackbuild.archives.safety import safe_join
from stackbuild.archives.tar import read_tar
from stackbuild.archives.unpacker import Unpacker
from stackbuild.base.files import delete
from stackbuild.base.holds import Hold
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import CORES
from stackbuild.model.image import Image, Layer
from stackbuild.store.inventory import is_folder, is_intact, is_unlisted, made_whole, seems_intact
from stackbuild.store.layer_reader import open_checked_tar, unsafe_layer
from stackbuild.store.store import Store

WHITEOUT = ".wh."
OPAQUE = ".wh..wh..opq"


def unpack_root(store: Store, layers: Sequence[Layer]) -> Path:
    """The file system of `layers`. It shares its files with other roots: never write to it."""

    def compose(root: Path) -> None:
        with ThreadPoolExecutor(CORES) as pool:
            for folder in pool.map(lambda layer: unpack_layer(store, layer), layers):
                _overlay(folder, root)

    return made_whole(store.home, store.root_path(layers), compose)


def hold_root(store: Store, layers: Sequence[Layer]) -> tuple[Path, Hold]:
    """`root_of`, safe from `rm` and with a quicker check. Only unpacking needs the whole store."""
    root = store.root_path(layers)
    if seems_intact(root) or _cannot_be_checked(root):
        with suppress(FileNotFoundError):
            return root, Hold(root)
    with store.in_use():
        return root, Hold(unpack_root(store, layers))


def repair_root(store: Store, image: Image, reporter: Reporter) -> bool:
    """Checks every file of the image, if it is unpacked. Returns whether it needed a repair."""
    root = store.root_path(image.layers)
    if not root.is_dir() or is_intact(root) or _cannot_be_checked(root):
        return False
    state = "have never been checked" if is_unlisted(root) else "are damaged"
    reporter.note(f"The unpacked files of {image.name} {state}, so they are unpacked again.")
    with store.in_use():
        unpack_root(store, image.layers)
    return True


def _cannot_be_checked(root: Path) -> bool:
    """An earlier release unpacked it, in a store that this user may only read."""
    return is_unlisted(root) and not os.access(root.parent, os.W_OK)


def unpack_layer(store: Store, layer: Layer) -> Path:
    """One layer's files, with its whiteouts left as they are."""
    return made_whole(store.home, store.unpacked_path(layer), partial(extract_layer, store, layer))


def extract_layer(store: Store, layer: Layer, destination: Path) -> None:
    unpacker = Unpacker(destination)
    try:
        # Images share unpacked layers by diff_id, so a false one must not get this far.
        with open_checked_tar(store.blob_path(layer.digest), layer) as stream:
            for member, content in read_tar(stream):
                name = safe_join("", member.name)
                if member.isdir():
                    unpacker.folder(name)
                elif member.issym():
                    unpacker.symlink(name, member.linkname)
                elif member.islnk():
                    unpacker.hard_link(name, safe_join("", member.linkname))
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
        delete(root / name)
        present.remove(name)
    for entry in entries:
        if entry.name in whiteouts:
            continue
        has_entries = entry.is_dir(follow_symlinks=False)
        if entry.name in present and not (has_entries and is_folder(root / entry.name)):
            delete(root / entry.name)
        if has_entries:
            (folder := root / entry.name).mkdir(exist_ok=True)
            _overlay(entry.path, folder)
        else:  # Most entries come here, where a Path would take longer than the link.
            os.link(entry.path, f"{root}/{entry.name}", follow_symlinks=False)
