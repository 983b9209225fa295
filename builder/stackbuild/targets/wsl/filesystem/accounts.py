"""The default user, and what sudo needs to let them in."""

from collections.abc import Iterator, Mapping

from stackbuild.rootfs.scan import LayerEntry
from stackbuild.targets.wsl.filesystem.entries import file, folder, text_of
from stackbuild.targets.wsl.filesystem.pam import pam_files
from stackbuild.targets.wsl.places import HOME, UID, USER

_SHADOW_GROUP = 42
_SKELETON = "/etc/skel/"
_SUDOERS = f"""\
# A password would guard nothing: Windows lets the same person in with `wsl -u root`.
{USER} ALL=(ALL:ALL) NOPASSWD: ALL
"""


def account_files(present: Mapping[str, LayerEntry]) -> Iterator[LayerEntry]:
    users = _others(present.get("/etc/passwd")) or [["root", "", "0", "0", "", "/root", "/bin/sh"]]
    users.append([USER, "", str(UID), str(UID), "", HOME, "/bin/bash"])
    groups = [*_others(present.get("/etc/group")), [USER, "", str(UID), ""]]
    for group in groups:
        if group[0] == "sudo":
            group[-1] = ",".join(sorted({*group[-1].split(","), USER} - {""}))
    for path, rows in (("/etc/passwd", users), ("/etc/group", groups)):
        yield file(path, "".join(":".join([row[0], "x", *row[2:]]) + "\n" for row in rows))
    # Made anew, so that no password hash of the image's gets out.
    secret = 0o640, (0, _SHADOW_GROUP)
    yield file("/etc/shadow", "".join(f"{user[0]}:*:::::::\n" for user in users), *secret)
    yield file("/etc/gshadow", "".join(f"{g[0]}:*::{g[-1]}\n" for g in groups), *secret)

    yield file("/etc/sudoers.d/stackbuild", _SUDOERS, 0o440)
    yield from pam_files(present)

    yield folder(HOME, 0o750, (UID, UID))
    for path, entry in present.items():
        if path.startswith(_SKELETON) and entry.content is not None:
            yield file(f"{HOME}/{path.removeprefix(_SKELETON)}", entry.content, ids=(UID, UID))


def _others(table: LayerEntry | None) -> list[list[str]]:
    """The rows of passwd or group, less any that has the default user's name or number."""
    rows = [line.split(":") for line in text_of(table).splitlines()]
    return [row for row in rows if len(row) > 3 and row[0] != USER and row[2] != str(UID)]
