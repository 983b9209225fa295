"""Writes a lock as the package lists that micromamba and pip read. The lists name no host."""

from stackbuild.model.lock import Lock


def conda_list(lock: Lock) -> str:
    """Returns the lines of an @EXPLICIT file, without the channel's address in front."""
    return "".join(f"{file.path}#sha256:{file.sha256}\n" for file in lock.conda)


def requirements(lock: Lock) -> str:
    return "".join(
        f"{file.name}=={file.version} --hash=sha256:{file.sha256}\n" for file in lock.wheels
    )
