"""What a download or a build will take, said and checked before it starts."""

import shutil
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from stackbuild.base.errors import FREE_SPACE, StackbuildError
from stackbuild.base.files import nearest_existing
from stackbuild.base.progress import Reporter
from stackbuild.base.units import format_size
from stackbuild.model.lock import LockedFile
from stackbuild.net.downloads import Downloads

# For each byte of a package, rounded up from tf-2.8-cpu and tf-2.7-cu112.
_LAYER_BYTES = 1.3
_UNPACKED_BYTES = 3.0 if sys.platform == "linux" else 0  # Only the sandbox unpacks.

Need = tuple[Path, float]
"""A folder, and the bytes that it is about to receive."""


def announce_build(
    files: Collection[LockedFile], downloads: Downloads, home: Path, reporter: Reporter
) -> None:
    """`files` are to be made into layers in `home`. Only a sure shortage stops the build."""
    size = sum(file.size for file in files)
    fetched = announce_download(files, downloads, reporter, (home, size))
    if shortage := _shortage([fetched, (home, size * (_LAYER_BYTES + _UNPACKED_BYTES))]):
        reporter.warn(f"The disk may fill up. To build the stack and run it, {shortage}")


def announce_download(
    files: Collection[LockedFile], downloads: Downloads, reporter: Reporter, *besides: Need
) -> Need:
    size = sum(downloads.lacking(file) for file in files)
    need = (downloads.settings.cache, size)
    require_room(need, *besides)
    if size and not downloads.settings.offline:
        reporter.note(f"Downloading {format_size(size)}")
    return need


def require_room(*needs: Need) -> None:
    if shortage := _shortage(needs):
        message = f"There is too little disk space: {shortage}"
        raise StackbuildError("disk-full", message, FREE_SPACE)


def _shortage(needs: Sequence[Need]) -> str | None:
    """Folders on one drive share its free space."""
    drives: dict[int, Need] = {}
    for folder, size in needs:
        existing = nearest_existing(folder.resolve())
        drive = existing.stat().st_dev
        drives[drive] = (existing, size + drives.get(drive, (existing, 0))[1])
    for folder, size in drives.values():
        if size > (free := shutil.disk_usage(folder).free):
            return (
                f"the drive of {folder} needs about {format_size(size)},"
                f" and has {format_size(free)} free."
            )
    return None
