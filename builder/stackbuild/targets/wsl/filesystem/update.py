"""What turns an installed distro into another stack, in place.

The prefix is replaced whole. The Debian system is apt's and the user's once it is installed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stackbuild.base.progress import Reporter
from stackbuild.model.image import Image
from stackbuild.rootfs.scan import LayerEntry
from stackbuild.rootfs.splice import LayerPart, splice
from stackbuild.store.store import Store
from stackbuild.targets.wsl.filesystem.distro import contents_of, holding, size_on_disk
from stackbuild.targets.wsl.filesystem.entries import file, script
from stackbuild.targets.wsl.filesystem.inventory import is_updated, listing
from stackbuild.targets.wsl.marker import Marker, marker_to_json

_STAGE = "/opt/.stackbuild-update"
_BEGIN = "export PATH=/usr/sbin:/usr/bin:/sbin:/bin; umask 022; exec 9</opt; flock 9"
UPDATE_COMMAND = (
    "/bin/sh",
    "-ec",
    f"{_BEGIN}; rm -rf {_STAGE}; mkdir {_STAGE}; trap 'rm -rf {_STAGE}' EXIT; cd {_STAGE}; "
    "tar -xzpf - --numeric-owner; sh update/apply",
)
"""Run as root, it reads an update's `chunks`. Nothing changes until all of that has arrived."""
CHECK_COMMAND = ("/bin/sh", "-ec", f'{_BEGIN}; eval "$(cat)"', "sh")
"""Run as root with the Python version added, it makes the stack win over the users' pip installs.

It is for a distro that has the image already, and exits with ALTERED if the prefix needs an update.
"""
ALTERED = 3


@dataclass(frozen=True)
class Update:
    size_unpacked: int
    """What the distro gains until the swap. Files that stay are linked, and take no more room."""
    chunks: Iterator[bytes]


def update_to(store: Store, image: Image, installed: Marker, reporter: Reporter) -> Update:
    contents = contents_of(store, image, reporter)
    lock = contents.lock
    staying = tuple(layer for layer in contents.marker.layers if layer in installed.layers)
    pieces: list[LayerPart | list[LayerEntry]] = []
    reused: list[LayerEntry] = []
    for part in contents.parts:
        entries = part.scan.entries
        sent = replace(
            part, positions=frozenset(n for n in part.positions if is_updated(entries[n]))
        )
        if holding(part) in staying:
            reused += sent.entries
            pieces.append([entry for entry in sent.entries if not entry.is_file])
        elif sent.positions:
            pieces.append(sent)
    instructions = {
        "reused": listing(entry for entry in reused if entry.is_file),
        "apt": "".join(f"{name}\n" for name in lock.apt),
        "debian": "".join(f"{deb.name} {deb.version}\n" for deb in (*lock.base, *lock.debian)),
        "name": image.name,
        "python": lock.python,
        "earlier-python": installed.python,
        "done.json": marker_to_json(contents.marker),
        "half-done.json": marker_to_json(replace(installed, digest="", layers=staying)),
        "altered.json": marker_to_json(replace(installed, layers=())),
    }
    pieces.append(contents.stack_files)
    pieces.append([file(f"/update/{name}", text) for name, text in instructions.items()])
    pieces.append([script("/update/apply", "update.sh")])
    pieces.append([script("/update/pip-installs.sh", "pip-installs.sh")])
    size = sum(size_on_disk(x.entries if isinstance(x, LayerPart) else x) for x in pieces)
    return Update(size, splice(store, pieces, f"Sending {image.name}", reporter))


def check_script() -> bytes:
    """Returns the input for `CHECK_COMMAND`."""
    return b"".join(script("", name).content or b"" for name in ("pip-installs.sh", "check.sh"))
