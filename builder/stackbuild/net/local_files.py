"""Fills the download cache from the folders given to --from. Files are matched by hash."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from stackbuild.base.files import sha256_of
from stackbuild.base.progress import Reporter
from stackbuild.base.units import format_size
from stackbuild.model.lock import LockedFile
from stackbuild.net.disk_space import require_room
from stackbuild.net.downloads import Downloads


def import_local_files(
    paths: Sequence[Path], files: Collection[LockedFile], downloads: Downloads, reporter: Reporter
) -> list[LockedFile]:
    """Copies the uncached `files` that `paths` contain into the cache, and returns them."""
    if not paths:
        return []
    by_size: dict[int, list[Path]] = defaultdict(list)
    by_name = {}
    for path in (x for top in paths for x in (top.rglob("*") if top.is_dir() else [top])):
        with suppress(OSError):
            by_size[path.stat().st_size].append(path)
            by_name[path.name] = path
    found: dict[LockedFile, Path] = {}
    with reporter.task("looking for files", None) as advance:
        for file in files:
            advance(0)
            if not (file.size in by_size or file.filename in by_name) or downloads.has_intact(file):
                continue
            if match := _find_match(file, by_size.get(file.size, [])):
                found[file] = match
            elif same_name := by_name.get(file.filename):
                reporter.warn(f"{same_name} is left out: it is incomplete, or not the locked file.")
    size = sum(file.size for file in found)
    require_room((downloads.settings.cache, size))
    with reporter.task("copying files", size) as advance:
        for file, path in found.items():
            downloads.add_copy(file, path)
            advance(file.size)
    reporter.note(f"Took {len(found)} of the stack's files from --from, {format_size(size)}")
    return list(found)


def _find_match(file: LockedFile, paths: list[Path]) -> Path | None:
    for path in paths:
        with suppress(OSError):
            if path.is_file() and sha256_of(path) == file.sha256:
                return path
    return None
