"""The lock as the lists that micromamba and pip read. They name no host."""

from stackbuild.lock.model import Lock


def conda_list(lock: Lock) -> str:
    """With a channel's address before each line, these are the lines of an @EXPLICIT file."""
    return "".join(f"{file.path}#sha256:{file.sha256}\n" for file in lock.conda)


def requirements(lock: Lock) -> str:
    return "".join(
        f"{file.name}=={file.version} --hash=sha256:{file.sha256}\n" for file in lock.wheels
    )
