"""What turns an installed distro into another stack, in place.

The prefix is replaced whole. The Debian system is apt's and the user's once it is installed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stackbuild.image.model import Image
from stackbuild.image.places import PREFIX
from stackbuild.image.store import Store
from stackbuild.progress import Reporter
from stackbuild.ship.wsl.distro import contents_of, holding, inventory, size_on_disk
from stackbuild.ship.wsl.entries import file, script
from stackbuild.ship.wsl.marker import Marker, marker_to_json
from stackbuild.ship.wsl.splice import Part, spliced
from stackbuild.ship.wsl.survey import Entry

_STAGE = "/opt/.stackbuild-update"
UPDATE_COMMAND = (
    "/bin/sh",
    "-ec",
    "export PATH=/usr/sbin:/usr/bin:/sbin:/bin; umask 022; exec 9</opt; flock 9; "
    f"rm -rf {_STAGE}; mkdir {_STAGE}; trap 'rm -rf {_STAGE}' EXIT; cd {_STAGE}; "
    "tar -xzpf - --numeric-owner; sh update/apply",
)
"""Run as root, it reads an update's `chunks`. Nothing changes until all of that has arrived."""


@dataclass(frozen=True)
class Update:
    size_unpacked: int
    """What the distro gains until the swap. Files that stay are linked, and take no more room."""
    chunks: Iterator[bytes]


def update_to(store: Store, image: Image, installed: Marker, reporter: Reporter) -> Update:
    contents = contents_of(store, image, reporter)
    lock = contents.lock
    if lock.run:
        reporter.warn(
            "An update carries what `run:` steps wrote in /opt and /usr/local alone. "
            "For anything else of theirs, install the stack as a new distro."
        )
    staying = tuple(layer for layer in contents.marker.layers if layer in installed.layers)
    pieces: list[Part | list[Entry]] = []
    reused: list[Entry] = []
    for part in contents.parts:
        entries = part.survey.entries
        sent = replace(part, positions=frozenset(n for n in part.positions if _travels(entries[n])))
        if holding(part) in staying:
            reused += sent.entries
            pieces.append([entry for entry in sent.entries if not entry.is_file])
        elif sent.positions:
            pieces.append(sent)
    instructions = {
        "reused": inventory(reused),
        "apt": "".join(f"{name}\n" for name in lock.apt),
        "name": image.name,
        "python": lock.python,
        "done.json": marker_to_json(contents.marker),
        "half-done.json": marker_to_json(replace(installed, digest="", layers=staying)),
        "altered.json": marker_to_json(replace(installed, layers=())),
    }
    pieces.append(contents.stack_files)
    pieces.append([file(f"/update/{name}", text) for name, text in instructions.items()])
    pieces.append([script("/update/apply", "update.sh")])
    size = sum(size_on_disk(x.entries if isinstance(x, Part) else x) for x in pieces)
    return Update(size, spliced(store, pieces, f"Sending {image.name}", reporter))


def _travels(entry: Entry) -> bool:
    is_link_to_prefix = entry.target.startswith(f"{PREFIX}/")
    return is_link_to_prefix or f"{entry.path}/".startswith(("/opt/", "/usr/local/"))
