"""Writes the account files for a distro's default user, and the files that sudo needs."""

from collections.abc import Iterator, Mapping
from string import Template

from stackbuild.rootfs.scan import LayerEntry
from stackbuild.targets.wsl.filesystem.entries import file, folder, text_of
from stackbuild.targets.wsl.places import HOME, UID, USER

_SHADOW_GROUP = 42
_SKELETON = "/etc/skel/"
_SUDOERS = f"""\
# A password would protect nothing, as the same person can run `wsl -u root` in Windows.
{USER} ALL=(ALL:ALL) NOPASSWD: ALL
"""
_PAM_SESSION = ("null", "[default=1] pam_permit.so"), ("unix", "required pam_unix.so")
_PAM_MODULES = {
    "auth": (("unix", "[success=1 default=ignore] pam_unix.so nullok"),),
    "account": (("unix", "[success=1 new_authtok_reqd=done default=ignore] pam_unix.so"),),
    "password": (("unix", "[success=1 default=ignore] pam_unix.so obscure yescrypt"),),
    "session": _PAM_SESSION,
    "session-noninteractive": _PAM_SESSION,
}
"""The profile and line of each PAM file's primary module, and of any additional one."""


def account_files(present: Mapping[str, LayerEntry]) -> Iterator[LayerEntry]:
    users = _other_rows(present.get("/etc/passwd")) or [
        ["root", "", "0", "0", "", "/root", "/bin/sh"]
    ]
    users.append([USER, "", str(UID), str(UID), "", HOME, "/bin/bash"])
    groups = [*_other_rows(present.get("/etc/group")), [USER, "", str(UID), ""]]
    for group in groups:
        if group[0] == "sudo":
            group[-1] = ",".join(sorted({*group[-1].split(","), USER} - {""}))
    for path, rows in (("/etc/passwd", users), ("/etc/group", groups)):
        yield file(path, "".join(":".join([row[0], "x", *row[2:]]) + "\n" for row in rows))
    # These are written from scratch, so that none of the image's password hashes is exported.
    secret = 0o640, (0, _SHADOW_GROUP)
    yield file("/etc/shadow", "".join(f"{user[0]}:*:::::::\n" for user in users), *secret)
    yield file("/etc/gshadow", "".join(f"{g[0]}:*::{g[-1]}\n" for g in groups), *secret)

    yield file("/etc/sudoers.d/stackbuild", _SUDOERS, 0o440)
    yield from _pam_files(present)

    yield folder(HOME, 0o750, (UID, UID))
    for path, entry in present.items():
        if path.startswith(_SKELETON) and entry.content is not None:
            yield file(f"{HOME}/{path.removeprefix(_SKELETON)}", entry.content, ids=(UID, UID))


def _other_rows(table: LayerEntry | None) -> list[list[str]]:
    """Returns the rows of passwd or group, except any with the default user's name or ID."""
    rows = [line.split(":") for line in text_of(table).splitlines()]
    return [row for row in rows if len(row) > 3 and row[0] != USER and row[2] != str(UID)]


def _pam_files(present: Mapping[str, LayerEntry]) -> Iterator[LayerEntry]:
    """Yields the files that Debian's pam-auth-update would write, which sudo needs to start.

    Its records are included, or the first `apt-get install` would ask about "local changes".
    """
    if "/etc/pam.d/common-auth" in present or "/usr/share/pam/common-auth" not in present:
        return
    for name, modules in _PAM_MODULES.items():
        group, slot = name.partition("-")[0], name.replace("-noninteractive", "_nonint")
        primary, *additional = (f"{group} {line}" for _, line in modules)
        lines = {f"{slot}_primary": primary, f"{slot}_additional": "\n".join(additional)}
        filled = Template(text_of(present[f"/usr/share/pam/common-{name}"])).safe_substitute(lines)
        # A blank line among the modules would count as a local change.
        yield file(f"/etc/pam.d/common-{name}", filled.replace("\n\n# end of", "\n# end of"))
        record = "".join(f"Module: {profile}\n{line}\n" for profile, line in modules)
        yield file(f"/var/lib/pam/{name}", record)
