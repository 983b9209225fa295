"""Bringing the folders of a request within a distro's reach.

Mounting another distro's folder takes that distro's root, which is not ours to use. So only what
is in /mnt/wsl crosses over: every distro sees that folder, and any user may write there.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

import stackbuild
from stackbuild.base.errors import StackbuildError
from stackbuild.base.holds import temporary_folder
from stackbuild.targets.wsl.runtime.paths import InDistro, Place, place_of

BETWEEN_DISTROS = "/mnt/wsl"
_PACKAGE = Path(stackbuild.__file__).resolve().parent


def locate(path: Path, distro: str) -> Place:
    """Where `distro` finds a path of this machine, which is Windows or one of its distros."""
    place = place_of(_windows_name(path))
    if (
        isinstance(place, InDistro)
        and place.distro.lower() != distro.lower()
        and not place.path.is_relative_to(BETWEEN_DISTROS)
    ):
        raise StackbuildError(
            "cannot-share",
            f"{distro} cannot see {place.path}, which is in the distro {place.distro}.",
            f"Inside {place.distro}, `--runtime sandbox` can. Or work on a Windows drive, or "
            f"share the folder yourself with `sudo mount --bind` and use it in {BETWEEN_DISTROS}.",
        )
    return place


def exchange_folder() -> str | None:
    """For temporary files that a distro must see. On Windows, the usual one does."""
    if sys.platform == "win32":
        return None
    if not os.access(BETWEEN_DISTROS, os.W_OK):
        message = f"This distro has no {BETWEEN_DISTROS} through which to reach another."
        raise StackbuildError("cannot-share", message, "Run this in a Windows terminal.")
    return BETWEEN_DISTROS


@contextmanager
def within_reach(source: Path) -> Iterator[Path]:
    """From another distro, stackbuild's own few scripts go over as a copy."""
    if not (source.resolve().is_relative_to(_PACKAGE) and (parent := exchange_folder())):
        yield source
        return
    with temporary_folder(parent) as folder:
        yield shutil.copytree(source, folder / source.name)


def _windows_name(path: Path) -> PureWindowsPath:
    if isinstance(path, PureWindowsPath):
        return path
    try:
        named = subprocess.run(["wslpath", "-w", path], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise StackbuildError(
            "bad-path",
            f"wslpath finds no Windows path for {path}.",
            "Use a folder on a Windows drive.",
        ) from None
    return PureWindowsPath(os.fsdecode(named).removesuffix("\n"))
