"""The store's record of distros that hold our stacks.

It says where to look, and proves nothing: a distro may since have been replaced by another of its
name. `ownership.marker_in` asks the distro itself.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import write_atomically
from stackbuild.base.folders import StoreFolders
from stackbuild.base.settings import Settings

_FORMAT = 1


@dataclass(frozen=True)
class Distro:
    name: str
    stack: str
    digest: str
    location: str | None
    """The Windows folder of its disk. Unknown unless it was installed from this store."""


def installed(settings: Settings) -> list[Distro]:
    return [_read(path) for path in sorted(_folder(settings).glob("*.json"))]


def recorded(settings: Settings, name: str) -> Distro | None:
    return next((one for one in installed(settings) if one.name.lower() == name.lower()), None)


def remember(settings: Settings, distro: Distro) -> None:
    document = {"format": _FORMAT} | asdict(distro)
    write_atomically(_record(settings, distro.name), json.dumps(document, indent=2).encode())


def forget(settings: Settings, name: str) -> None:
    _record(settings, name).unlink(missing_ok=True)


def _folder(settings: Settings) -> Path:
    return StoreFolders(settings.home).distros


def _record(settings: Settings, name: str) -> Path:
    return _folder(settings) / f"{name.lower()}.json"


def _read(path: Path) -> Distro:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] == _FORMAT:
            return Distro(*(document[key] for key in ("name", "stack", "digest", "location")))
        problem = "is from a newer stackbuild"
    except (ValueError, KeyError, TypeError):
        problem = "is damaged"
    hint = "Delete that file, and `stackbuild wsl list --all` will find the distro again."
    raise StackbuildError("bad-record", f"{path} {problem}.", hint)
