"""Which distros exist, and which of them are ours.

The proof is the marker inside a distro. It comes with every route of installing, is the same from
every store, and is gone if someone puts another distro under that name.
"""

import re
from dataclasses import dataclass

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import is_windows_device
from stackbuild.targets.wsl.exe import START_SECONDS, Wsl, text_of
from stackbuild.targets.wsl.failures import known
from stackbuild.targets.wsl.marker import Marker, marker_from_json
from stackbuild.targets.wsl.places import MARKER

# WSL's own rule, less the names that would pass for an option or be too long for a folder.
_NAME = re.compile(r"[a-zA-Z0-9]([a-zA-Z0-9._-]{0,126}[a-zA-Z0-9_-])?")
_ROW = re.compile(r"^[* ] (\S+) +(\S.*?) +([12])\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Registered:
    name: str
    """In its own letter case."""
    state: str
    version: int

    @property
    def is_busy(self) -> bool:
        return self.state in ("Installing", "Uninstalling", "Converting", "Exporting")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name.lower() == "legacy" or is_windows_device(name):
        raise InputError(
            "bad-name",
            f"`{name[:130]}` cannot name a distro.",
            "Give a name of up to 128 English letters and digits, joined by . _ or -. "
            "WSL allows no others, and Windows reserves a few, such as Legacy and AUX.",
        )


def registered(wsl: Wsl) -> list[Registered]:
    """No distro is started."""
    table = wsl.ask("--list", "--verbose")
    if table.returncode:  # Having no distro fails too, with no code. For --quiet it does not.
        names = wsl.ask("--list", "--quiet", "--all")
        if not names.returncode and not text_of(names.stdout).strip():
            return []
    wsl.check(table)
    rows = _ROW.findall(text_of(table.stdout))
    return [Registered(name, state, int(version)) for name, state, version in rows]


def find(wsl: Wsl, name: str) -> Registered | None:
    return next((one for one in registered(wsl) if one.name.lower() == name.lower()), None)


def marker_in(wsl: Wsl, name: str) -> Marker | None:
    """This starts the distro, and reads one file as its default user. None if it is not ours."""
    argv = wsl.argv(name, ["/bin/cat", MARKER], cwd="/")
    read = wsl.run(argv, START_SECONDS)
    if failure := wsl.failure(read.returncode, read.stdout, name=name):
        raise failure
    return None if read.returncode else marker_from_json(read.stdout)


def ours(wsl: Wsl, name: str) -> tuple[Registered, Marker]:
    """What must hold before a distro is changed or removed."""
    if not (distro := find(wsl, name)):
        raise known("no-distro", name=name)
    if distro.is_busy:
        raise known("distro-busy", name=distro.name)
    by_hand = f"`wsl --unregister {distro.name}` deletes it, with every file in it."
    try:
        marker = marker_in(wsl, distro.name)
    except StackbuildError as error:
        error.message += f" So {distro.name} could not be shown to be ours, and was left as it is."
        raise
    if not marker:
        raise StackbuildError(
            "not-ours",
            f"{distro.name} is not a distro that stackbuild made, so it was left as it is.",
            f"`stackbuild wsl list` shows ours. If you are sure, {by_hand}",
        )
    return distro, marker
