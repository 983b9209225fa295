"""Keeps files that are written beside a shared folder out of the command's private /tmp.

That /tmp is deleted after the run. Without this, a project in /tmp could write to `../results`
without an error, and the file would be lost.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from stackbuild.runtime.protocol import Mount
from stackbuild.runtime.sharing import MOUNT_ROOT

TMP = PurePosixPath("/tmp")
_MIRROR = f"{MOUNT_ROOT}/host"


@dataclass(frozen=True)
class PrivateTmp:
    """What a runtime adds to the empty /tmp."""

    read_only: tuple[str, ...] = ()
    """Folders that hold nothing but the mount points of shared folders."""
    links: Mapping[str, str] = field(default_factory=dict)
    """Each link, and what it points to."""


def plan_tmp(
    mounts: tuple[Mount, ...], workdir: str
) -> tuple[PrivateTmp | None, tuple[Mount, ...], str]:
    """Returns the private /tmp, or None if /tmp is shared, and the mounts and workdir to use.

    The parent of /tmp/a/project is made read-only. The parent of /tmp/project must stay writable,
    so that folder moves to /stackbuild/host/tmp/project, and a link to it takes its place.
    """
    if any(PurePosixPath(mount.target) == TMP for mount in mounts):
        return None, mounts, workdir
    tops = {mount: top for mount in mounts if (top := _entry_of_tmp(mount.target))}
    moved = {top for mount, top in tops.items() if mount.target == top and mount.source.is_dir()}
    staying = tuple(mount for mount in mounts if tops.get(mount) not in moved)
    # All that is shared in /tmp is mirrored, so that relative paths between those folders hold.
    mirrored = tuple(replace(mount, target=_MIRROR + mount.target) for mount in tops if moved)
    tmp = PrivateTmp(
        tuple(sorted(set(tops.values()) - {mount.target for mount in mounts})),
        {top: _MIRROR + top for top in sorted(moved)},
    )
    if _entry_of_tmp(workdir) in moved:
        workdir = _MIRROR + workdir
    return tmp, (*staying, *mirrored), workdir


def _entry_of_tmp(target: str) -> str | None:
    """Returns /tmp/a for /tmp/a/b, and None for a path that is not below /tmp."""
    path = PurePosixPath(target)
    return str(TMP / path.parts[2]) if TMP in path.parents else None
