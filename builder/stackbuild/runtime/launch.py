"""What a command finds inside a stack, whichever runtime starts it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path, PurePosixPath

from stackbuild.base.errors import InputError
from stackbuild.base.folders import CacheFolders
from stackbuild.base.holds import Hold, hold_folder
from stackbuild.base.settings import Settings, read_setting
from stackbuild.model import places
from stackbuild.model.image import Image
from stackbuild.net import proxy as link
from stackbuild.net.mirrors import load_mirrors
from stackbuild.net.tool_config import configured_pip_index
from stackbuild.runtime.gpus import ALL, NONE
from stackbuild.runtime.host_files import BUNDLE_VARIABLES
from stackbuild.runtime.private_tmp import PrivateTmp, plan_tmp
from stackbuild.runtime.protocol import Mount, RunRequest
from stackbuild.runtime.sharing import HOME, MOUNT_ROOT, protect_store, workdir_for

USER_BASE = f"{HOME}/.local"
JIT_CACHE = f"{MOUNT_ROOT}/cuda-cache"

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_PROXY_NAMES = (*_PROXIES, *map(str.upper, _PROXIES))
_FROM_HOST = ("TERM", "COLORTERM", "NO_COLOR", *_PROXY_NAMES)
_FOR_PIP = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST", "PIP_PROXY"),
    *("PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES"),
)
GPU_VARIABLES = {
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # As nvidia-smi counts. CUDA would put the fastest first.
    "CUDA_CACHE_PATH": JIT_CACHE,
    "CUDA_CACHE_MAXSIZE": str(4 << 30),  # The most it takes. A framework overflows the default.
}
GPU_SELECTION_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")

# $0 is the stack's name. Each runtime has its own words and exit code for a missing command.
_EXEC = f"""[ ! -r {places.ACTIVATE} ] || . {places.ACTIVATE}
command -v -- "$1" >/dev/null && exec "$@"
printf 'stackbuild: %s: command not found in %s\\n' "$1" "$0" >&2
exit 127"""


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    workdir: str
    env: dict[str, str]
    mounts: tuple[Mount, ...]
    """Outer ones first."""
    tmp: PrivateTmp | None
    """None if the user shares a folder at /tmp."""

    @property
    def holds(self) -> list[Hold]:
        return [mount.hold for mount in self.mounts if mount.hold]


def plan_launch(request: RunRequest, image: Image, stack_home: Path, settings: Settings) -> Launch:
    env = {"PATH": places.PATH, "HOME": "/tmp", "PIP_ROOT_USER_ACTION": "ignore"}
    # Debian's prompt shows debian_chroot.
    env |= {"SHELL": "/bin/bash", "debian_chroot": image.name}
    # Left alone, pip, requests and conda's OpenSSL each trust a bundle of their own.
    env |= dict.fromkeys(BUNDLE_VARIABLES, places.CA_BUNDLE)
    env |= host_variables(_FROM_HOST) | pip_variables() | proxy_variables()
    env |= image.env
    workdir, mounts = "/tmp", []
    if request.cwd is not None:
        mounts.append(Mount(_made(stack_home), HOME, writable=True))
        env |= {"HOME": HOME, "PYTHONUSERBASE": USER_BASE, "PATH": f"{USER_BASE}/bin:{env['PATH']}"}
        cwd = request.cwd.resolve()
        workdir = workdir_for(cwd)
        mounts += protect_store(Mount(cwd, workdir, writable=True), settings)
    mounts += request.mounts
    if request.gpus != NONE:
        jit, hold = hold_folder(lambda: _made(CacheFolders(settings.cache).cuda_jit))
        mounts.append(Mount(jit, JIT_CACHE, writable=True, hold=hold))
        env = GPU_VARIABLES | env
    if request.gpus == ALL:  # Otherwise the user's indexes would count within the chosen few.
        env |= host_variables(GPU_SELECTION_VARIABLES)
    by_target = {PurePosixPath(mount.target): mount for mount in mounts}  # The later one wins.
    ordered = tuple(by_target[target] for target in sorted(by_target))
    _make_mount_points(ordered)
    tmp, ordered, workdir = plan_tmp(ordered, workdir)
    command = wrap_command(image.name, request.command)
    return Launch(command, workdir, {**env, **request.env}, ordered, tmp)


def wrap_command(stack: str, command: tuple[str, ...]) -> tuple[str, ...]:
    return ("/bin/sh", "-c", _EXEC, stack, *command)


def host_variables(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def pip_variables() -> dict[str, str]:
    variables = host_variables(_FOR_PIP)
    with suppress(InputError):  # A broken pip.conf is no reason not to run.
        if index := configured_pip_index(os.environ, Path("/etc")):
            variables.setdefault("PIP_INDEX_URL", index)
        if read_setting("pypi-mirror"):
            variables["PIP_INDEX_URL"] = load_mirrors().pypi[0]
    return variables


def proxy_variables() -> dict[str, str]:
    """stackbuild's proxy settings, which override the usual variables in a stack too."""
    with suppress(InputError):
        if read_setting("proxy") or read_setting("no-proxy"):
            return dict.fromkeys(host_variables(_PROXY_NAMES), "") | link.load_proxy().variables()
    return {}


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _make_mount_points(mounts: tuple[Mount, ...]) -> None:
    """Those that lie in a shared folder. If Docker made them, they would belong to root."""
    nearest = {
        inner: outer
        for outer, inner in combinations(mounts, 2)
        if PurePosixPath(inner.target).is_relative_to(outer.target)
    }
    for inner, outer in nearest.items():
        point = outer.source / PurePosixPath(inner.target).relative_to(outer.target)
        if point.exists():
            continue
        if not outer.writable:
            raise InputError(
                "bad-volume",
                f"{inner.target} cannot be made, as {outer.target} is read-only.",
                f"Create {point}, or choose another target.",
            )
        point.parent.mkdir(parents=True, exist_ok=True)
        if inner.source.is_dir():
            point.mkdir(exist_ok=True)
        else:
            point.touch()
