"""Files that came by other means. They are known by their hash, whatever their names."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stackbuild.base.files import sha256_of
from stackbuild.base.progress import Reporter
from stackbuild.base.units import format_size
from stackbuild.model.lock import LockedFile
from stackbuild.net.disk_space import require_room
from stackbuild.net.downloads import Downloads


def take_brought(
    paths: Sequence[Path], files: Collection[LockedFile], downloads: Downloads, reporter: Reporter
) -> list[LockedFile]:
    """Copies into the cache those of `files` that it lacks and `paths` hold, and returns them."""
    if not paths:
        return []
    by_size: dict[int, list[Path]] = defaultdict(list)
    by_name = {}
    for path in _files_in(paths):
        with suppress(OSError):
            by_size[path.stat().st_size].append(path)
            by_name[path.name] = path
    found: dict[LockedFile, Path] = {}
    with reporter.task("looking for files", None) as advance:
        for file in files:
            advance(0)
            if not (file.size in by_size or file.filename in by_name) or downloads.has_intact(file):
                continue
            if match := next((p for p in by_size.get(file.size, ()) if _is(file, p)), None):
                found[file] = match
            elif namesake := by_name.get(file.filename):
                reporter.warn(f"{namesake} is left out: it is incomplete, or not the locked file.")
    size = sum(file.size for file in found)
    require_room((downloads.settings.cache, size))
    with reporter.task("copying files", size) as advance:
        for file, path in found.items():
            downloads.take(file, path)
            advance(file.size)
    reporter.note(f"Took {len(found)} of the stack's files from --from, {format_size(size)}")
    return list(found)


def _files_in(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        yield from path.rglob("*") if path.is_dir() else [path]


def _is(file: LockedFile, path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and sha256_of(path) == file.sha256
    return False
