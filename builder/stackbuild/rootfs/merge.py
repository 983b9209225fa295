"""Decide what is left of each layer when they become one file system."""

import posixpath
from collections.abc import Iterator, Sequence

from stackbuild.rootfs.scan import LayerEntry
from stackbuild.rootfs.unpack import OPAQUE, WHITEOUT


def visible_positions(layers: Sequence[Sequence[LayerEntry]]) -> list[set[int]]:
    """For each layer, from the bottom up, the positions of the entries that nothing hides.

    A folder survives in every layer that gives it the same mode and owner as the topmost does.
    """
    winners: dict[str, LayerEntry] = {}
    folders: set[str] = set()
    deleted: set[str] = set()
    emptied: set[str] = set()

    def survives(entry: LayerEntry) -> bool:
        path = entry.path
        if path in deleted or not emptied.isdisjoint(parent_paths(path)):
            return False
        if not entry.is_folder and path in folders:
            return False
        winner = winners.setdefault(path, entry)
        folders.update(parent_paths(path))
        return winner is entry or (entry.is_folder and winner[:4] == entry[:4])

    found = []
    for entries in reversed(layers):
        ordinary = [(n, e) for n, e in enumerate(entries) if f"/{WHITEOUT}" not in e.path]
        found.append({position for position, entry in reversed(ordinary) if survives(entry)})
        # Only now, since a whiteout spares what is in its own layer.
        for entry in entries:
            folder, name = posixpath.split(entry.path)
            if name == OPAQUE:
                emptied.add(folder)
            elif name.startswith(WHITEOUT):
                deleted.add(gone := posixpath.join(folder, name.removeprefix(WHITEOUT)))
                emptied.add(gone)
            elif not entry.is_folder:
                deleted.add(entry.path)
                emptied.add(entry.path)
    return found[::-1]


def parent_paths(path: str) -> Iterator[str]:
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path
