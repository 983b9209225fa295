"""What a registry shows of a stack. It comes from the lock alone, so there is no date."""

import hashlib
from collections.abc import Mapping

from stackbuild.base.versions import major, version_key
from stackbuild.build.variables import known_values
from stackbuild.model import places
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import lock_to_json

LABEL_PREFIX = "org.stackbuild."
_MOUNTED_DRIVER = "/usr/local/nvidia"


def standard_labels(lock: Lock) -> dict[str, str]:
    parts = {
        lock.framework: lock.version,
        "Python": lock.python,
        "CUDA": lock.cuda,
        "cuDNN": lock.cudnn,
    }
    description = ", ".join(f"{name} {version}" for name, version in parts.items() if version)
    labels = {
        "org.opencontainers.image.title": lock.name,
        "org.opencontainers.image.description": description,
        "org.opencontainers.image.version": lock.version,
        f"{LABEL_PREFIX}framework": lock.framework,
        f"{LABEL_PREFIX}framework.version": lock.version,
        f"{LABEL_PREFIX}python": lock.python,
        f"{LABEL_PREFIX}cuda": lock.cuda,
        f"{LABEL_PREFIX}cudnn": lock.cudnn,
        f"{LABEL_PREFIX}lock": hashlib.sha256(lock_to_json(lock).encode()).hexdigest(),
    }
    return {key: value for key, value in labels.items() if value}


def image_env(lock: Lock, exported: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the image's variables. `exported` has those known from conda's scripts."""
    env = {"PATH": places.PATH, "LANG": "C.UTF-8"} | known_values(lock, exported or {})
    if not lock.cuda:
        return env
    # GKE mounts the driver here and runs no ldconfig. A recipe's own search paths stay first.
    for name, folders in (("PATH", ["bin"]), ("LD_LIBRARY_PATH", ["lib64", "lib"])):
        searched = [env.get(name), *(f"{_MOUNTED_DRIVER}/{folder}" for folder in folders)]
        env[name] = ":".join(filter(None, searched))
    # From CUDA 11, the first driver of a major version runs all its toolkits.
    oldest = f"{major(lock.cuda)}.0" if version_key(lock.cuda) >= (11,) else lock.cuda
    container_toolkit = {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "NVIDIA_REQUIRE_CUDA": f"cuda>={oldest}",
    }
    return container_toolkit | env
