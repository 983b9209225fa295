"""Where a distro finds what Windows has a path for. Nothing here reads a disk."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath, PureWindowsPath

from stackbuild.base.errors import InputError

_DISTRO_SERVERS = ("wsl.localhost", "wsl$")
# WSL shows Windows each character that NTFS forbids as a private one, 0xF000 higher.
_UNESCAPED = {0xF000 + code: code for code in (*range(1, 32), *b'"*:<>?\\|')}


@dataclass(frozen=True)
class OnWindows:
    volume: str
    """A drive or a network share, as `mount -t drvfs` takes it."""
    mount_point: PurePosixPath
    path: PurePosixPath


@dataclass(frozen=True)
class InDistro:
    distro: str
    path: PurePosixPath


Place = OnWindows | InDistro


def place_of(path: PureWindowsPath) -> Place:
    """`path` is absolute."""
    plain = re.sub(r"^\\\\\?\\(UNC\\)?", lambda m: "\\\\" if m[1] else "", str(path), flags=re.I)
    path = PureWindowsPath(plain)
    names = [name.translate(_UNESCAPED) for name in path.parts[1:]]
    if re.fullmatch(r"[A-Za-z]:", path.drive) and path.root:
        mount_point = PurePosixPath("/mnt", path.drive[0].lower())
        return OnWindows(path.drive.upper(), mount_point, mount_point.joinpath(*names))
    if not (unc := re.fullmatch(r"\\\\(?!\.\\)([^\\]+)\\([^\\]+)", path.drive)):
        raise InputError(
            "bad-path",
            f"WSL cannot reach {path}.",
            "Use a path on a drive with a letter, on a network share or in a distro.",
        )
    server, share = unc.groups()
    if server.lower() in _DISTRO_SERVERS:
        return InDistro(share, PurePosixPath("/", *names))
    mount_point = PurePosixPath("/mnt/unc", server.lower(), share.lower())
    return OnWindows(path.drive, mount_point, mount_point.joinpath(*names))
