"""What `-v` and `-e` mean, and where the user's folders appear inside a stack."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath

from stackbuild.base.errors import InputError
from stackbuild.base.folders import StoreFolders
from stackbuild.base.settings import Settings
from stackbuild.model import places
from stackbuild.runtime.protocol import Mount

MOUNT_ROOT = "/stackbuild"
HOME = f"{MOUNT_ROOT}/home"
FALLBACK_WORKDIR = f"{MOUNT_ROOT}/work"

_IMAGE_FOLDERS = {
    *("bin", "dev", "etc", "lib", "lib32", "lib64", "libx32", "opt", "proc", "sbin", "sys"),
    *("usr", "var", MOUNT_ROOT[1:]),
}
# Nothing may be mounted over these or inside them.
_SEALED = (
    *(places.PREFIX, "/bin", "/sbin", "/lib", "/lib64", "/dev", "/proc", "/sys", "/etc/passwd"),
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64", places.SYSTEM_COMMANDS),
)
# A target starts with / or ~, so a colon elsewhere is part of the source.
_VOLUME = re.compile(
    r"(?P<source>(?:[a-z]:[\\/])?.*?)(?::(?P<target>[/~].*?))?(?::(?P<mode>r[ow]))?",
    re.IGNORECASE | re.DOTALL,
)
_USAGE = "Write -v SRC[:DST][:ro], where SRC exists and DST is an absolute path, such as /data."


def same_path_inside(path: PurePath) -> str | None:
    """A path is kept where it can be, so that logs and configuration hold on both sides."""
    if path.drive or len(path.parts) < 2 or path.parts[1] in _IMAGE_FOLDERS:
        return None
    return path.as_posix()


def workdir_for(cwd: PurePath) -> str:
    return same_path_inside(cwd) or FALLBACK_WORKDIR


def protect_store(mount: Mount, settings: Settings) -> list[Mount]:
    """A user's folder is writable except where it overlaps the store or the cache."""
    ours = {settings.home.resolve(), settings.cache.resolve()}
    if not mount.writable or mount.source.is_relative_to(
        StoreFolders(settings.home.resolve()).stacks
    ):
        return [mount]
    if any(map(mount.source.is_relative_to, ours)):
        return [replace(mount, writable=False)]
    covers = [
        Mount(folder, f"{mount.target}/{folder.relative_to(mount.source).as_posix()}")
        for folder in ours
        if folder.is_relative_to(mount.source) and folder.is_dir()
    ]
    return [mount, *covers]


def split_volume(text: str) -> tuple[str, str | None, bool]:
    """The source, the target if there is one, and whether it is writable."""
    parts = _VOLUME.fullmatch(text)
    assert parts, "the pattern matches any text"
    return parts["source"], parts["target"], (parts["mode"] or "").lower() != "ro"


def read_volumes(texts: Iterable[str], settings: Settings) -> tuple[Mount, ...]:
    mounts: dict[str, Mount] = {}
    for text in texts:
        mount = _read_volume(text)
        if mounts.setdefault(mount.target, mount) != mount:
            message = f"Two -v options share the target {mount.target}."
            raise InputError("bad-volume", message, "Give each its own, as in -v SRC:/data2.")
    return tuple(part for mount in mounts.values() for part in protect_store(mount, settings))


def _read_volume(text: str) -> Mount:
    # Where there are no drives, `d:/data` is the folder d.
    one_letter = os.name != "nt" and re.match(r"[A-Za-z]:/", text)
    typed, target, writable = split_volume(f"./{text}" if one_letter else text)
    # Not pathlib's: these neither follow links nor raise for an unknown user or an overlong name.
    source = os.path.abspath(os.path.expanduser(typed))  # noqa: PTH100, PTH111
    if not typed or not os.path.exists(source):  # noqa: PTH110
        raise InputError("bad-volume", f"-v {text}: '{typed}' does not exist.", _USAGE)
    target = target or same_path_inside(Path(source)) or f"/mnt/{Path(source).name}"
    target = re.sub(r"^~(?=/|$)", HOME, target)
    if not target.startswith("/"):
        raise InputError("bad-volume", f"-v {text}: {target} is not an absolute path.", _USAGE)
    inside = PurePosixPath(posixpath.normpath("/" + target.lstrip("/")))
    hidden = [path for path in (*_SEALED, HOME) if PurePosixPath(path).is_relative_to(inside)]
    if hidden or any(map(inside.is_relative_to, _SEALED)):
        raise InputError(
            "bad-volume",
            f"-v {text} would hide the stack's own {hidden[0] if hidden else inside}.",
            "Choose another target, such as /data.",
        )
    return Mount(Path(source).resolve(), str(inside), writable)


def read_variables(texts: Iterable[str]) -> dict[str, str]:
    """A bare NAME takes its value from this process, and like Docker's is left out if unset."""
    variables = {}
    for text in texts:
        name, has_value, value = text.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise InputError(
                "bad-variable",
                f"-e: '{name}' is not a variable's name.",
                "Write -e NAME=VALUE, or -e NAME to pass on your own value.",
            )
        if has_value or name in os.environ:
            variables[name] = value if has_value else os.environ[name]
    return variables
