"""Decides which entry an image has at each path, by the OCI rules for layers and whiteouts."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


def merge_layers(layers: Iterable[Sequence[tuple[str, bool, T]]]) -> dict[str, T]:
    """Returns the value of the entry that wins at each path.

    Layers come from the bottom up. An entry is an absolute path, a flag that is true for a folder,
    and any value. A folder that a layer lists before its contents is also returned before them.
    """
    merged: dict[str, T] = {}
    children: dict[str, set[str]] = {"": set()}

    def remove(path: str) -> None:
        merged.pop(path, None)
        for child in children.pop(path, ()):
            remove(child)

    def add_to_parent(path: str) -> None:
        parent = path.rpartition("/")[0]
        if parent not in children:  # It has no entry of its own, or it has been a file until now.
            remove(parent)
            children[parent] = set()
            add_to_parent(parent)
        children[parent].add(path)

    for entries in layers:
        # Whiteouts go first, since they apply only to the layers below their own.
        for whiteout in (path for path, _, _ in entries if _WHITEOUT in path):
            folder, _, name = whiteout.rpartition("/")
            if name == _OPAQUE:
                for child in children.get(folder, ()):
                    remove(child)
            elif name.startswith(_WHITEOUT):
                remove(f"{folder}/{name.removeprefix(_WHITEOUT)}")
        for path, is_folder, value in entries:
            if f"/{_WHITEOUT}" in path:
                continue
            if is_folder:
                children.setdefault(path, set())
            elif path in children:
                remove(path)
            add_to_parent(path)
            merged[path] = value
    return merged
