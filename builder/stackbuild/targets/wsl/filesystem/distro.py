"""An image as a .wsl file: one gzipped tar of the whole file system."""

import re
import tarfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import lock_from_json
from stackbuild.model.places import LOCK, SYSTEM_LIBRARIES
from stackbuild.rootfs.merge import parent_paths, visible_positions
from stackbuild.rootfs.scan import LayerEntry, LayerScan, survey_image
from stackbuild.rootfs.splice import LayerPart, splice
from stackbuild.store.store import Store
from stackbuild.targets.wsl import places
from stackbuild.targets.wsl.filesystem.entries import file, folder, text_of
from stackbuild.targets.wsl.filesystem.inventory import inventories, is_in_prefix
from stackbuild.targets.wsl.filesystem.system import first_files, stack_files
from stackbuild.targets.wsl.marker import Marker, marker_to_json

# What WSL supplies, what Docker leaves behind, and copies of password hashes.
_UNWANTED = re.compile(
    r"/etc/(resolv\.conf|g?shadow-)|/\.dockerenv|/usr/lib/wsl/(lib|drivers)(/.*)?"
    rf"|{SYSTEM_LIBRARIES}/lib(cuda\.so|nvidia-)[^/]*"
)
_DISK_BLOCK = 4096


@dataclass(frozen=True)
class Contents:
    marker: Marker
    lock: Lock
    parts: list[LayerPart]
    first_files: list[LayerEntry]
    stack_files: list[LayerEntry]


def check_installable(lock: Lock) -> None:
    """Locks from before there were distros lack Debian's mount."""
    if all(deb.name != "mount" for deb in (*lock.base, *lock.debian)):
        raise StackbuildError(
            "old-lock",
            f"{lock.name} was locked without Debian's mount, which WSL needs for Windows' drives.",
            "Run `stackbuild lock RECIPE`, which keeps its conda and PyPI versions, and "
            f"then `stackbuild build RECIPE`. RECIPE is the file or catalogue name of {lock.name}.",
        )


def distro_chunks(store: Store, image: Image, reporter: Reporter) -> Generator[bytes, None, None]:
    yield from contents_chunks(store, contents_of(store, image, reporter), reporter)


def contents_chunks(store: Store, contents: Contents, reporter: Reporter) -> Iterator[bytes]:
    check_installable(contents.lock)
    ours = [*contents.first_files, *contents.stack_files]
    marker = file(places.MARKER, marker_to_json(contents.marker))
    there = {entry.path for part in contents.parts for entry in part.entries}
    needed = {parent for entry in ours for parent in parent_paths(entry.path)}
    folders = map(folder, sorted(needed - there - {"/"} - {entry.path for entry in ours}))
    pieces: list[LayerPart | list[LayerEntry]] = [[marker], *contents.parts, [*folders, *ours]]
    yield from splice(store, pieces, f"Writing {contents.marker.name}", reporter)


def contents_of(store: Store, image: Image, reporter: Reporter) -> Contents:
    surveys = survey_image(store, image, reporter)
    present = {entry.path: entry for part in _parts(surveys, []) for entry in part.entries}
    if LOCK not in present:
        raise StackbuildError(
            "not-a-stack",
            f"The image {image.name} carries no lock, so it is not a stack.",
            f"Remove it with `stackbuild rm {image.name}`.",
        )
    lock = lock_from_json(text_of(present[LOCK]), f"image {image.name}")
    first = list(first_files(present, image.name))
    later = list(stack_files(image, lock))
    later += inventories(present.values(), later)
    parts = _parts(surveys, [*first, *later, LayerEntry(places.MARKER)])
    size = size_on_disk((*present.values(), *first, *later))
    whole = tuple(filter(None, map(holding, parts)))
    marker = Marker(
        image.name,
        image.digest,
        size,
        lock.cuda,
        lock.python,
        whole,
        lock.run,
        lock.recipe_fingerprint,
    )
    return Contents(marker, lock, parts, first, later)


def size_on_disk(entries: Iterable[LayerEntry]) -> int:
    return _DISK_BLOCK * sum(-(-entry.size // _DISK_BLOCK) or 1 for entry in entries)


def holding(part: LayerPart) -> str | None:
    """Names a part that lies wholly in the prefix. Equal names mean equal files."""
    if not part.is_whole or not all(e.is_folder or is_in_prefix(e) for e in part.entries):
        return None
    if any(entry.kind == tarfile.LNKTYPE for entry in part.entries):
        return None
    return "-".join([part.scan.layer.diff_id, *map(str, sorted(part.overwritten))])


def _parts(surveys: Sequence[LayerScan], above: Sequence[LayerEntry]) -> list[LayerPart]:
    *kept, _ = visible_positions([*(survey.entries for survey in surveys), above])
    files = {
        survey.entries[position].path
        for survey, positions in zip(surveys, kept, strict=True)
        for position in positions
        if survey.entries[position].is_file
    }

    def part(survey: LayerScan, positions: set[int]) -> LayerPart:
        entries = survey.entries
        wanted = frozenset(n for n in positions if not _UNWANTED.fullmatch(entries[n].path))
        if any(entry.kind == tarfile.LNKTYPE for entry in entries):
            return LayerPart(survey, wanted)
        # TensorBoard replaces one script of TensorFlow's, which is no reason to pack all that anew.
        lost = ((n, entry) for n, entry in enumerate(entries) if n not in positions)
        overwritten = (n for n, e in lost if e.is_file and is_in_prefix(e) and e.path in files)
        return LayerPart(survey, wanted, frozenset(overwritten))

    return list(map(part, surveys, kept))
