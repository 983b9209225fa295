"""Lists the files shipped in a distro, so that an update can tell them from the user's."""

import tarfile
from collections.abc import Collection, Iterable

from stackbuild.model.places import PREFIX
from stackbuild.rootfs.scan import LayerEntry
from stackbuild.targets.wsl import places
from stackbuild.targets.wsl.filesystem.entries import file


def inventory_files(
    image_entries: Collection[LayerEntry], added: Iterable[LayerEntry]
) -> list[LayerEntry]:
    """Returns the files that list everything that an update replaces."""
    by_path = {entry.path: entry for entry in image_entries}
    entries = [
        by_path.get(e.target, e)._replace(path=e.path) if e.kind == tarfile.LNKTYPE else e
        for e in filter(is_updatable, image_entries)
    ]
    inside = list(filter(is_in_prefix, entries))
    outside = [e for e in (*entries, *added) if not (is_in_prefix(e) or e.is_folder)]
    return [
        file(places.INVENTORY, format_inventory(entry for entry in inside if entry.is_file)),
        file(
            places.LINK_INVENTORY, format_inventory(entry for entry in inside if not entry.is_file)
        ),
        file(places.OUTSIDE_INVENTORY, format_inventory(outside, below="")),
    ]


def format_inventory(entries: Iterable[LayerEntry], below: str = PREFIX) -> str:
    """Returns each entry's size, time and path, as `find -printf '%s %Ts %P\\0'` gives them."""

    def size_and_time(entry: LayerEntry) -> str:
        if entry.is_folder:
            return "- -"
        size = entry.size if entry.is_file else len(entry.target.encode(errors="surrogateescape"))
        return f"{size} {entry.mtime}"

    return "".join(f"{size_and_time(e)} {e.path.removeprefix(f'{below}/')}\0" for e in entries)


def is_in_prefix(entry: LayerEntry) -> bool:
    return entry.path.startswith(f"{PREFIX}/")


def is_updatable(entry: LayerEntry) -> bool:
    """Returns whether an update replaces this entry. The rest of an image is left to apt."""
    is_link_to_prefix = entry.target.startswith(f"{PREFIX}/")
    return is_link_to_prefix or f"{entry.path}/".startswith(("/opt/", "/usr/local/"))
