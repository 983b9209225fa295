"""What a command finds inside a stack, whichever runtime starts it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stackbuild.errors import InputError
from stackbuild.image import places
from stackbuild.image.model import Image
from stackbuild.net.machine import configured_pip_index
from stackbuild.runtime.host_files import BUNDLE_VARIABLES
from stackbuild.runtime.protocol import Mount, Request
from stackbuild.settings import Settings

OURS = "/stackbuild"
HOME = f"{OURS}/home"
USER_BASE = f"{HOME}/.local"
SPARE_WORKDIR = f"{OURS}/work"

_IMAGE_FOLDERS = {
    *("bin", "dev", "etc", "lib", "lib32", "lib64", "libx32", "opt", "proc", "sbin", "sys"),
    *("usr", "var", OURS[1:]),
}
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_FROM_HOST = (
    *("TERM", "COLORTERM", "NO_COLOR"),
    *_PROXIES,
    *(name.upper() for name in _PROXIES),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_PROXY"),
    *("PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES"),
)

# $0 is the stack's name. Each runtime has its own words and exit code for a missing command.
_EXEC = """command -v -- "$1" >/dev/null && exec "$@"
printf 'stackbuild: %s: command not found in %s\\n' "$1" "$0" >&2
exit 127"""


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    workdir: str
    env: dict[str, str]
    mounts: tuple[Mount, ...]
    """Outer ones first."""


def plan_launch(request: Request, image: Image, stack_folder: Path, settings: Settings) -> Launch:
    env = {"PATH": places.PATH, "HOME": "/tmp", "PIP_ROOT_USER_ACTION": "ignore"}
    # Left alone, pip, requests and conda's OpenSSL each trust a bundle of their own.
    env |= dict.fromkeys(BUNDLE_VARIABLES, places.CA_BUNDLE)
    env |= _host_variables()
    env |= image.env
    workdir, mounts = "/tmp", list(request.mounts)
    if request.cwd is not None:
        home = stack_folder / "home"
        home.mkdir(parents=True, exist_ok=True)
        env |= {"HOME": HOME, "PYTHONUSERBASE": USER_BASE, "PATH": f"{USER_BASE}/bin:{env['PATH']}"}
        cwd = request.cwd.resolve()
        workdir = workdir_for(cwd)
        mounts += [Mount(home, HOME, writable=True), *_share(cwd, workdir, home, settings)]
    return Launch(
        command=("/bin/sh", "-c", _EXEC, image.name, *request.command),
        workdir=workdir,
        env={**env, **request.env},
        mounts=tuple(sorted(mounts, key=lambda mount: PurePosixPath(mount.target))),
    )


def _host_variables() -> dict[str, str]:
    variables = {name: os.environ[name] for name in _FROM_HOST if name in os.environ}
    with suppress(InputError):  # A broken pip.conf is no reason not to run.
        if index := configured_pip_index(os.environ, Path("/etc")):
            variables.setdefault("PIP_INDEX_URL", index)
    return variables


def workdir_for(cwd: Path) -> str:
    """The folder's own path, so that paths in logs and configuration hold on both sides."""
    if cwd.drive or len(cwd.parts) < 2 or cwd.parts[1] in _IMAGE_FOLDERS:
        return SPARE_WORKDIR
    return cwd.as_posix()


def _share(cwd: Path, workdir: str, home: Path, settings: Settings) -> list[Mount]:
    """The current folder is writable, except where it overlaps the store or the cache."""
    guarded = {settings.home.resolve(), settings.cache.resolve()}
    if any(map(cwd.is_relative_to, guarded)):
        return [Mount(cwd, workdir, writable=cwd.is_relative_to(home.resolve()))]
    covers = [
        Mount(folder, f"{workdir}/{folder.relative_to(cwd).as_posix()}")
        for folder in guarded
        if folder.is_relative_to(cwd) and folder.is_dir()
    ]
    return [Mount(cwd, workdir, writable=True), *covers]
