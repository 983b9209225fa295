"""Builds the archive that updates an installed distro in place. inside/update.sh applies it.

The whole prefix is replaced. The Debian system is left to apt and the user.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stackbuild.base.progress import Reporter
from stackbuild.model.image import Image
from stackbuild.rootfs.scan import LayerEntry
from stackbuild.rootfs.splice import LayerPart, splice
from stackbuild.store.store import Store
from stackbuild.targets.wsl.filesystem.added_files import (
    file,
    format_inventory,
    is_updatable,
    script,
)
from stackbuild.targets.wsl.filesystem.distro import distro_contents, reuse_key, size_on_disk
from stackbuild.targets.wsl.marker import Marker, marker_to_json

_STAGE = "/opt/.stackbuild-update"
_BEGIN = "export PATH=/usr/sbin:/usr/bin:/sbin:/bin; umask 022; exec 9</opt; flock 9"
UPDATE_COMMAND = (
    "/bin/sh",
    "-ec",
    f"{_BEGIN}; rm -rf {_STAGE}; mkdir {_STAGE}; trap 'rm -rf {_STAGE}' EXIT; cd {_STAGE}; "
    "tar -xzpf - --numeric-owner; sh update/apply",
)
"""The command that applies the archive on its stdin, as root, once all of it has arrived."""
CHECK_COMMAND = ("/bin/sh", "-ec", f'{_BEGIN}; eval "$(cat)"', "sh")
"""The command that runs `check_script` from its stdin, as root. Append the Python version."""
EXIT_ALTERED = 3
"""The exit code of `CHECK_COMMAND` if the stack's files were changed, and need an update."""


@dataclass(frozen=True)
class UpdateArchive:
    size_unpacked: int
    """The space that the update needs. Reused files are hard-linked, and need none."""
    chunks: Iterator[bytes]


def update_archive(
    store: Store, image: Image, installed: Marker, reporter: Reporter
) -> UpdateArchive:
    """Returns the update to `image`. Files of the layers that the distro has are not sent."""
    contents = distro_contents(store, image, reporter)
    lock = contents.lock
    kept_layers = tuple(layer for layer in contents.marker.layers if layer in installed.layers)
    pieces: list[LayerPart | list[LayerEntry]] = []
    reused: list[LayerEntry] = []
    for part in contents.parts:
        entries = part.scan.entries
        sent = replace(
            part, positions=frozenset(n for n in part.positions if is_updatable(entries[n]))
        )
        if reuse_key(part) in kept_layers:
            reused += sent.entries
            pieces.append([entry for entry in sent.entries if not entry.is_file])
        elif sent.positions:
            pieces.append(sent)
    instructions = {
        "reused": format_inventory(entry for entry in reused if entry.is_file),
        "apt": "".join(f"{name}\n" for name in lock.apt),
        "debian": "".join(f"{deb.name} {deb.version}\n" for deb in (*lock.base, *lock.debian)),
        "name": image.name,
        "python": lock.python,
        "earlier-python": installed.python,
        "done.json": marker_to_json(contents.marker),
        "half-done.json": marker_to_json(replace(installed, digest="", layers=kept_layers)),
        "altered.json": marker_to_json(replace(installed, layers=())),
    }
    pieces.append(contents.updatable_files)
    pieces.append([file(f"/update/{name}", text) for name, text in instructions.items()])
    pieces.append([script("/update/apply", "update.sh")])
    pieces.append([script("/update/pip-installs.sh", "pip-installs.sh")])
    size = sum(size_on_disk(x.entries if isinstance(x, LayerPart) else x) for x in pieces)
    return UpdateArchive(size, splice(store, pieces, f"Sending {image.name}", reporter))


def check_script() -> bytes:
    """Returns the script that sets aside conflicting pip installs in an up-to-date distro."""
    return b"".join(script("", name).content or b"" for name in ("pip-installs.sh", "check.sh"))
