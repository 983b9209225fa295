"""The folder that holds a distro's disk, as Windows names it and as this process does."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import platformdirs

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import nearest_existing
from stackbuild.base.units import format_size
from stackbuild.targets.wsl.exe import QUERY_SECONDS, Wsl, quoted, windows_program
from stackbuild.targets.wsl.failures import known

_ON_A_DRIVE = re.compile(r"[a-zA-Z]:([\\/]|$)")
# From a distro, Windows would store stand-in characters for these, and wsl.exe would not.
_FORBIDDEN = re.compile(r'[<>:"|?*\x00-\x1f]')
_DISK_OVERHEAD = 1_000_000_000  # ext4's tables and journal, and room to start working.
_EXAMPLE = r"Give a folder such as D:\wsl\NAME."


@dataclass(frozen=True)
class Location:
    windows: PureWindowsPath
    local: Path

    def __truediv__(self, name: str) -> "Location":
        return Location(self.windows / name, self.local / name)

    def has_disk(self) -> bool:
        return (self.local / "ext4.vhdx").exists()

    def check_empty(self) -> None:
        """Unregistering a distro deletes `temp` and `rootfs` in its folder, whosever they are."""
        if self.local.exists() and (not self.local.is_dir() or any(self.local.iterdir())):
            raise known("location-taken", f"{self.windows} is not an empty folder.")

    def check_room(self, size_unpacked: int) -> None:
        free = shutil.disk_usage(nearest_existing(self.local)).free
        if free < (needed := size_unpacked + _DISK_OVERHEAD):
            room = f"{self.windows.drive} has {format_size(free)} free"
            raise known("disk-full", f"{room}, and it needs at least {format_size(needed)}.")

    @contextmanager
    def made(self) -> Iterator[None]:
        """`--import` makes no parent folders. Those that stay empty are taken back."""
        missing = [path for path in (self.local, *self.local.parents) if not path.exists()]
        try:
            self.local.mkdir(parents=True, exist_ok=True)
            yield
        finally:
            for path in missing:
                with suppress(OSError):
                    path.rmdir()


def default_parent(wsl: Wsl) -> Location:
    """Where WSL keeps distros. Not in the store, which people delete to free space."""
    if sys.platform == "win32":
        return location_of(wsl, str(platformdirs.user_data_path())) / "wsl"
    # `echo` would read a & in the user's name as a command, and /u spares us the code page.
    said = _output(wsl, "cmd.exe", "/d", "/u", "/c", "set", "LOCALAPPDATA").decode("utf-16-le")
    return location_of(wsl, said.splitlines()[0].partition("=")[2]) / "wsl"


def location_of(wsl: Wsl, text: str) -> Location:
    r"""From a distro, `D:\wsl` and `/mnt/d/wsl` both do."""
    if _ON_A_DRIVE.match(text):
        windows = PureWindowsPath(text[:2].upper() + "\\", text[2:])
        drive = windows.anchor if sys.platform == "win32" else _wslpath(wsl, "-u", windows.anchor)
        if not drive or not Path(drive).is_dir():
            raise InputError("bad-location", f"There is no drive {windows.drive}.", _EXAMPLE)
        local = Path(drive, *windows.parts[1:])
    else:
        local = Path(os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's raises on ~typo)
        windows = PureWindowsPath(local) if sys.platform == "win32" else _seen_outside(wsl, local)
    if not _ON_A_DRIVE.match(str(windows)):
        raise InputError(
            "bad-location",
            f"{text} is not on one of Windows' drives, so WSL cannot keep a distro there.",
            rf"{_EXAMPLE} In a Linux shell, quote it or write /mnt/d/wsl/NAME.",
        )
    if found := _FORBIDDEN.search(str(windows)[2:]):
        message = f"Windows allows no {found[0]!r} in a folder's name: {text}"
        raise InputError("bad-location", message, _EXAMPLE)
    return Location(windows, local)


def _seen_outside(wsl: Wsl, path: Path) -> PureWindowsPath:
    existing = nearest_existing(path)  # An older wslpath translates only what exists.
    return PureWindowsPath(_wslpath(wsl, "-w", str(existing)), *path.relative_to(existing).parts)


def _wslpath(wsl: Wsl, flag: str, path: str) -> str:
    """Empty for a path that the other side cannot see."""
    return os.fsdecode(wsl.run([_program("wslpath"), flag, path], QUERY_SECONDS).stdout).strip("\n")


def _output(wsl: Wsl, program: str, *arguments: str) -> bytes:
    finished = wsl.run([_program(program), *arguments], QUERY_SECONDS)
    if finished.returncode or not finished.stdout:
        raise _no_interop(f"{program} failed: {quoted(finished.stderr)}")
    return finished.stdout


def _program(name: str) -> str:
    if program := windows_program(name):
        return program
    raise _no_interop(f"{name} was not found.")


def _no_interop(message: str) -> StackbuildError:
    return StackbuildError("no-interop", message, "Run this command in a Windows terminal.")
