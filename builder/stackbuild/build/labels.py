"""What a registry shows of a stack. It comes from the lock alone, so there is no date."""

import hashlib

from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import lock_to_json

OURS = "org.stackbuild."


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
        f"{OURS}framework": lock.framework,
        f"{OURS}framework.version": lock.version,
        f"{OURS}python": lock.python,
        f"{OURS}cuda": lock.cuda,
        f"{OURS}cudnn": lock.cudnn,
        f"{OURS}lock": hashlib.sha256(lock_to_json(lock).encode()).hexdigest(),
    }
    return {key: value for key, value in labels.items() if value}
