"""Makes a writable copy of some layers, and turns the changes to it back into a layer."""

import posixpath
import re
import stat
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stackbuild.archives.streams import chunks_of
from stackbuild.archives.tar_writer import LayerWriter, with_parents
from stackbuild.base.errors import FREE_SPACE, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.model.image import Layer
from stackbuild.rootfs.merge import merge_layers
from stackbuild.rootfs.scan import scan_layers
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.store.inventory import walk
from stackbuild.store.store import Store


class Permissions(NamedTuple):
    """What a file has in the image. On disk it has the user for its owner, and no special bits."""

    mode: int
    """With the bits of the file's type."""
    uid: int = 0
    gid: int = 0


ByInode = Mapping[int, Permissions]


class FileState(NamedTuple):
    permissions: Permissions
    version: tuple[int, int]
    """The inode and its change time, which no program can set."""


def copy_root(store: Store, layers: Sequence[Layer], root: Path) -> None:
    """Copies the merged tree to the new folder `root`.

    An overlay would be quicker, but an ordinary user gets one only on recent kernels and local
    disks. Hard links would let a command change the store's files.
    """
    command = ["cp", "--archive", "--reflink=auto", str(unpack_root(store, layers)), str(root)]
    if (copied := subprocess.run(command, capture_output=True, text=True)).returncode:
        reason = copied.stderr.strip().partition("\n")[0]
        raise StackbuildError("unwritable", f"Cannot copy the stack's files: {reason}", FREE_SPACE)
    for path, is_folder in [("", True), *walk(str(root))]:
        if is_folder:  # Unpacked folders have the user's umask.
            Path(f"{root}{path}").chmod(0o755)


def true_permissions(store: Store, layers: Sequence[Layer], root: Path) -> dict[int, Permissions]:
    """Returns the permissions of the files in `layers` that their copies in `root` lack."""
    scans = scan_layers(store, layers, "permissions", Reporter())
    entries = merge_layers([(x.path, x.is_folder, x) for x in scan.entries] for scan in scans)
    found = {}
    for path, _ in walk(str(root)):
        if entry := entries.get(path):
            status = Path(f"{root}{path}").lstat()
            true = Permissions(stat.S_IFMT(status.st_mode) | entry.mode, *entry.ids)
            if true != Permissions(status.st_mode):
                found[status.st_ino] = true
    return found


def snapshot(root: Path, permissions: ByInode, ignored: re.Pattern[str]) -> dict[str, FileState]:
    found = {}
    for path, _ in walk(str(root)):
        if not ignored.fullmatch(path):
            status = Path(f"{root}{path}").lstat()
            own = permissions.get(status.st_ino, Permissions(status.st_mode))
            if stat.S_IFMT(own.mode) == stat.S_IFMT(status.st_mode):  # Otherwise a fake device.
                # A folder's own time changes with its entries, which are compared one by one.
                version = (0, 0) if stat.S_ISDIR(own.mode) else (status.st_ino, status.st_ctime_ns)
                found[path] = FileState(own, version)
    return found


def write_changes(
    writer: LayerWriter, root: Path, before: Mapping[str, FileState], after: Mapping[str, FileState]
) -> None:
    """Writes what is new or changed, and a whiteout for what is gone. Pipes are left out."""
    folders = {
        "/",
        *(path for path, state in after.items() if stat.S_ISDIR(state.permissions.mode)),
    }
    changed = {path for path, state in after.items() if before.get(path) != state}
    # Python 3.6 checks bytecode by the source's size and date, and the layer resets that date.
    stale = {re.sub(r"([^/]+)\.py$", r"__pycache__/\1.cpython-36.pyc", path) for path in changed}
    gone = before.keys() - after.keys() | (stale & before.keys() - changed)
    for path in sorted(changed | gone):
        folder, name = posixpath.split(path)
        if folder not in folders:
            continue
        for parent in with_parents(folder) if folder != "/" else ():
            _write_entry(writer, root, parent, after[parent].permissions)
        if path in gone:
            writer.small_file(posixpath.join(folder, f".wh.{name}"), b"")
        else:
            _write_entry(writer, root, path, after[path].permissions)


def _write_entry(writer: LayerWriter, root: Path, path: str, permissions: Permissions) -> None:
    mode, ids, file = stat.S_IMODE(permissions.mode), permissions[1:], Path(f"{root}{path}")
    if stat.S_ISDIR(permissions.mode):
        writer.folder(path, mode, ids)
    elif stat.S_ISLNK(permissions.mode):
        writer.symlink(path, str(file.readlink()))
    elif stat.S_ISREG(permissions.mode):
        with file.open("rb") as content:
            writer.file(path, file.stat().st_size, chunks_of(content), mode, ids)
