"""Finds and checks the Windows folder that holds a distro's disk."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import platformdirs

from stackbuild.base.errors import InputError
from stackbuild.base.files import nearest_existing
from stackbuild.base.units import format_size
from stackbuild.targets.wsl.exe import excerpt, interop_error, run_interop, wslpath
from stackbuild.targets.wsl.failures import error_for

_ON_A_DRIVE = re.compile(r"[a-zA-Z]:([\\/]|$)")
# In a folder made from a distro these become private-use characters, but not for wsl.exe.
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f]')
_DISK_OVERHEAD = 1_000_000_000  # ext4's tables and journal, and room to start working.
_EXAMPLE = r"Give a folder such as D:\wsl\NAME."


@dataclass(frozen=True)
class Location:
    """A folder, by its Windows path and by the path that this process opens."""

    windows: PureWindowsPath
    local: Path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.windows / name, self.local / name)

    def has_disk(self) -> bool:
        return (self.local / "ext4.vhdx").exists()

    def check_empty(self) -> None:
        """Raises if the folder has files, as unregistering deletes any `temp` or `rootfs` in it."""
        if self.local.exists() and (not self.local.is_dir() or any(self.local.iterdir())):
            raise error_for("location-taken", f"{self.windows} is not an empty folder.")

    def check_room(self, size_unpacked: int) -> None:
        free = shutil.disk_usage(nearest_existing(self.local)).free
        if free < (needed := size_unpacked + _DISK_OVERHEAD):
            room = f"{self.windows.drive} has {format_size(free)} free"
            raise error_for("disk-full", f"{room}, and it needs at least {format_size(needed)}.")

    @contextmanager
    def create(self) -> Iterator[None]:
        """Creates the folder and its parents for `--import`, and removes them if left empty."""
        missing = [path for path in (self.local, *self.local.parents) if not path.exists()]
        try:
            self.local.mkdir(parents=True, exist_ok=True)
            yield
        finally:
            for path in missing:
                with suppress(OSError):
                    path.rmdir()


def default_parent() -> Location:
    """Returns the folder where WSL keeps distros. It is outside the store, which people delete."""
    if sys.platform == "win32":
        return parse_location(str(platformdirs.user_data_path())) / "wsl"
    # `echo` would read an & in the user's name as a command. /u gives UTF-16 in any code page.
    result = run_interop("cmd.exe", "/d", "/u", "/c", "set", "LOCALAPPDATA")
    if result.returncode or not result.stdout:
        raise interop_error(f"cmd.exe failed: {excerpt(result.stderr)}")
    assignment = result.stdout.decode("utf-16-le").splitlines()[0]
    return parse_location(assignment.partition("=")[2]) / "wsl"


def parse_location(text: str) -> Location:
    r"""Returns the folder that `text` names. From a distro, `D:\wsl` and `/mnt/d/wsl` both work."""
    if _ON_A_DRIVE.match(text):
        windows = PureWindowsPath(text[:2].upper() + "\\", text[2:])
        drive = windows.anchor if sys.platform == "win32" else wslpath("-u", windows.anchor)
        if not drive or not Path(drive).is_dir():
            raise InputError("bad-location", f"There is no drive {windows.drive}.", _EXAMPLE)
        local = Path(drive, *windows.parts[1:])
    else:
        local = Path(os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's raises on ~typo)
        windows = PureWindowsPath(local) if sys.platform == "win32" else _to_windows(local)
    if not _ON_A_DRIVE.match(str(windows)):
        raise InputError(
            "bad-location",
            f"{text} is not on a Windows drive, so WSL cannot keep a distro there.",
            rf"{_EXAMPLE} In a Linux shell, quote it or write /mnt/d/wsl/NAME.",
        )
    if found := _FORBIDDEN.search(str(windows)[2:]):
        message = f"Windows allows no {found[0]!r} in a folder's name: {text}"
        raise InputError("bad-location", message, _EXAMPLE)
    return Location(windows, local)


def _to_windows(path: Path) -> PureWindowsPath:
    existing = nearest_existing(path)  # An older wslpath translates only paths that exist.
    return PureWindowsPath(wslpath("-w", str(existing)), *path.relative_to(existing).parts)
