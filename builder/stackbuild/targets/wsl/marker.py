"""What a distro says of itself: which stack it is."""

import json
import os
import tarfile
from dataclasses import asdict, dataclass
from pathlib import Path

from stackbuild.archives.gzip_writer import ENDING_SIZE, gzip_ending
from stackbuild.archives.malformed import ARCHIVE_ERRORS
from stackbuild.archives.streams import decompress
from stackbuild.archives.tar import read_tar
from stackbuild.base.errors import InputError
from stackbuild.targets.wsl.places import MARKER

FORMAT = 1
_LIMIT = 1 << 20
_CHECKSUMS = 8
_MAKE_ONE = "`stackbuild export STACK -o NAME.wsl` makes one."


@dataclass(frozen=True)
class Marker:
    name: str
    digest: str
    """The image's. It is empty while an update is half done."""
    size_unpacked: int
    cuda: str | None
    python: str = ""
    layers: tuple[str, ...] = ()
    """The layers that the prefix holds, which an update need not send again."""
    run: tuple[str, ...] = ()
    """The recipe's `run:` steps. Earlier distros do not record them."""
    recipe_fingerprint: str = ""
    """The lock's. Earlier distros do not record it."""


def marker_to_json(marker: Marker) -> str:
    return json.dumps({"format": FORMAT, **asdict(marker)}, indent=2) + "\n"


def marker_from_json(text: str | bytes) -> Marker:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    match document:
        case {"format": int(version)} if version > FORMAT:
            message = "This distro was made by a newer stackbuild."
            raise InputError("distro-too-new", message, "Upgrade stackbuild.")
        case {
            "format": 1,
            "name": str(name),
            "digest": str(digest),
            "size_unpacked": int(size),
            "cuda": str() | None as cuda,
            "python": str(python),
            "layers": list(layers),
        }:
            run = tuple(map(str, steps)) if isinstance(steps := document.get("run"), list) else ()
            recipe = str(document.get("recipe_fingerprint", ""))
            return Marker(name, digest, size, cuda, python, tuple(map(str, layers)), run, recipe)
    raise InputError("not-a-distro", f"The distro's {MARKER} is damaged.", _MAKE_ONE)


def marker_of_file(path: Path) -> Marker:
    """Reads only the two ends of a .wsl file."""
    try:
        with path.open("rb") as file:
            members = read_tar(decompress(file, ".gz", path.stat().st_size))
            member, content = next(members, (None, iter(())))
            if member is None or f"/{member.name}" != MARKER or member.size > _LIMIT:
                raise tarfile.ReadError
            marker = marker_from_json(b"".join(content))
            file.seek(max(file.seek(0, os.SEEK_END) - ENDING_SIZE, 0))
            is_whole = file.read()[:-_CHECKSUMS] == gzip_ending(0, 0)[:-_CHECKSUMS]
    except EOFError:
        is_whole = False
    except ARCHIVE_ERRORS:
        message = f"{path} is not a .wsl file that stackbuild made."
        raise InputError("not-a-distro", message, _MAKE_ONE) from None
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}."
        raise InputError("file-unreadable", message, "Check the path.") from None
    if not is_whole:
        raise InputError("truncated", f"{path} is cut short.", "Copy or download it again.")
    return marker
