"""The lock as the lists that micromamba, pip and setup-wsl.sh read. They name no host."""

from packaging.utils import canonicalize_name

from stackbuild.model.lock import Lock, LockedFile


def conda_list(lock: Lock) -> str:
    """With a channel's address before each line, these are the lines of an @EXPLICIT file."""
    return "".join(f"{file.path}#sha256:{file.sha256}\n" for file in lock.conda)


def requirements(lock: Lock) -> str:
    return "".join(
        f"{file.name}=={file.version} --hash=sha256:{file.sha256}\n" for file in lock.wheels
    )


def downloaded(lock: Lock) -> tuple[LockedFile, ...]:
    """What an install into another system needs."""
    return (lock.micromamba, *lock.conda, *lock.wheels)


def download_list(lock: Lock) -> str:
    """A lock has no space in any of these fields."""
    return "".join(
        f"{file.source} {canonicalize_name(file.name)} {file.path} {file.size} {file.sha256}\n"
        for file in downloaded(lock)
    )
