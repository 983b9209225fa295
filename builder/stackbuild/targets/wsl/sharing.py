"""Translates the host's paths into a distro's, and puts temporary files where it can see them.

The host is Windows or another distro. Mounting another distro's folder would need root in that
distro, so only /mnt/wsl is shared between them: every distro sees it, and any user may write there.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

import stackbuild
from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.holds import temporary_folder
from stackbuild.targets.wsl.exe import wslpath

_SHARED_FOLDER = "/mnt/wsl"
_PACKAGE = Path(stackbuild.__file__).resolve().parent
_DISTRO_SERVERS = ("wsl.localhost", "wsl$")
# WSL shows Windows each character that NTFS forbids as a private-use one, 0xF000 higher.
_UNESCAPE = {0xF000 + code: code for code in (*range(1, 32), *b'"*:<>?\\|')}


@dataclass(frozen=True)
class VolumePath:
    """The Linux path of a file on a Windows drive or a network share."""

    volume: str
    """The drive or share, as `mount -t drvfs` takes it."""
    mount_point: PurePosixPath
    path: PurePosixPath


@dataclass(frozen=True)
class DistroPath:
    distro: str
    path: PurePosixPath


LinuxPath = VolumePath | DistroPath


def path_in_distro(path: Path, distro: str) -> LinuxPath:
    """Returns where a distro finds one of the host's paths. Raises if it cannot see it."""
    if not (windows := path if isinstance(path, PureWindowsPath) else wslpath("-w", str(path))):
        message = f"wslpath finds no Windows path for {path}."
        raise StackbuildError("bad-path", message, "Use a folder on a Windows drive.")
    found = to_linux_path(PureWindowsPath(windows))
    if (
        isinstance(found, DistroPath)
        and found.distro.lower() != distro.lower()
        and not found.path.is_relative_to(_SHARED_FOLDER)
    ):
        raise StackbuildError(
            "cannot-share",
            f"{distro} cannot see {found.path}, which is in the distro {found.distro}.",
            f"Use `--runtime sandbox` inside {found.distro}, or work on a Windows drive, or "
            f"mount the folder below {_SHARED_FOLDER} with `sudo mount --bind` and use it there.",
        )
    return found


def to_linux_path(path: PureWindowsPath) -> LinuxPath:
    """Translates an absolute Windows path, without reading any disk."""
    plain = re.sub(r"^\\\\\?\\(UNC\\)?", lambda m: "\\\\" if m[1] else "", str(path), flags=re.I)
    path = PureWindowsPath(plain)
    names = [name.translate(_UNESCAPE) for name in path.parts[1:]]
    if re.fullmatch(r"[A-Za-z]:", path.drive) and path.root:
        mount_point = PurePosixPath("/mnt", path.drive[0].lower())
        return VolumePath(path.drive.upper(), mount_point, mount_point.joinpath(*names))
    if not (unc := re.fullmatch(r"\\\\(?!\.\\)([^\\]+)\\([^\\]+)", path.drive)):
        raise InputError(
            "bad-path",
            f"WSL cannot reach {path}.",
            "Use a path on a drive with a letter, on a network share or in a distro.",
        )
    server, share = unc.groups()
    if server.lower() in _DISTRO_SERVERS:
        return DistroPath(share, PurePosixPath("/", *names))
    mount_point = PurePosixPath("/mnt/unc", server.lower(), share.lower())
    return VolumePath(path.drive, mount_point, mount_point.joinpath(*names))


def shared_temporary_parent() -> str | None:
    """Returns the folder for temporary files that a distro must see, or None for the usual one."""
    if sys.platform == "win32":
        return None
    if not os.access(_SHARED_FOLDER, os.W_OK):
        message = f"This distro has no {_SHARED_FOLDER} through which to share files with another."
        raise StackbuildError("cannot-share", message, "Run this in a Windows terminal.")
    return _SHARED_FOLDER


@contextmanager
def shareable(source: Path) -> Iterator[Path]:
    """Yields `source`, or a shared copy if it is one of stackbuild's folders in another distro."""
    if not (source.resolve().is_relative_to(_PACKAGE) and (parent := shared_temporary_parent())):
        yield source
        return
    with temporary_folder(parent) as folder:
        yield shutil.copytree(source, folder / source.name)
