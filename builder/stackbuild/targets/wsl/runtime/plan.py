"""What enter.py is told: a request, in a distro's own paths and variables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from stackbuild.model import places
from stackbuild.model.image import Image
from stackbuild.runtime.gpus import ALL, NONE, WSL_LIBRARIES
from stackbuild.runtime.launch import (
    GPU_SELECTION_VARIABLES,
    GPU_VARIABLES,
    host_variables,
    pip_variables,
)
from stackbuild.runtime.protocol import RunRequest
from stackbuild.runtime.sharing import HOME
from stackbuild.runtime.signals import SIGNAL_NAMES
from stackbuild.targets.wsl.runtime.paths import OnWindows, Place


@dataclass(frozen=True)
class Account:
    """A distro's default user."""

    distro: str
    uid: int
    home: PurePosixPath


@dataclass(frozen=True)
class Bind:
    source: Place
    target: str
    writable: bool


def folders(account: Account, cwd: Place | None, binds: Sequence[Bind]) -> dict[str, object]:
    by_target = {PurePosixPath(bind.target): bind for bind in binds}  # The later one wins.
    used = [cwd, *(bind.source for bind in binds)]
    return {
        "uid": account.uid,
        "home_link": HOME,
        "workdir": str(cwd.path) if cwd else "/tmp",
        "volumes": {str(p.mount_point): p.volume for p in used if isinstance(p, OnWindows)},
        "binds": [
            (str(bind.source.path), bind.target, bind.writable)
            for _, bind in sorted(by_target.items())
        ],
    }


def surroundings(account: Account, request: RunRequest, image: Image) -> dict[str, object]:
    """Proxies stay out: WSL passes on Windows' own, and knows which of them a distro can reach."""
    env = {"HOME": str(account.home if request.cwd else "/tmp"), "SHELL": "/bin/bash"}
    env |= host_variables(("NO_COLOR",)) | pip_variables() | image.env
    if request.gpus != NONE:
        # CUDA's own folder, so that editors find there what `test` had the driver compile.
        env = GPU_VARIABLES | {"CUDA_CACHE_PATH": f"{account.home}/.nv/ComputeCache"} | env
    if request.gpus == ALL:
        env |= host_variables(GPU_SELECTION_VARIABLES)
    elif request.gpus != NONE:
        env["CUDA_VISIBLE_DEVICES"] = request.gpus
    scripts = [f"{account.home}/.local/bin"] if request.cwd else []
    return {
        "env": env,
        "own_env": dict(request.env),
        "path": [*scripts, env.get("PATH", places.PATH)],
        # WSL's driver may abort when CUDA_VISIBLE_DEVICES hides every GPU.
        "hidden": [f"/{WSL_LIBRARIES}"] if request.gpus == NONE else [],
        "signals": SIGNAL_NAMES,
    }
