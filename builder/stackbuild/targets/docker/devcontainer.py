"""Writes a devcontainer.json that builds the rendered Dockerfile."""

import json
from pathlib import Path

from stackbuild.base.files import write_atomically
from stackbuild.model import places
from stackbuild.model.lock import Lock

PATH = Path(".devcontainer", "devcontainer.json")

_HEADER = "// Written by `stackbuild render`. Delete this line to keep it from being replaced."
# Editors look here second, so our file would hide one that the user keeps here.
_ALTERNATIVE = ".devcontainer.json"


def render(lock: Lock, folder: Path) -> Path | None:
    """Writes the file and returns its path, or returns None if the user has their own."""
    path = folder / PATH
    if (folder / _ALTERNATIVE).exists() or (
        path.exists() and _HEADER.encode() not in path.read_bytes()
    ):
        return None
    write_atomically(path, f"{_HEADER}\n{json.dumps(_settings(lock), indent=2)}\n".encode())
    return path


def _settings(lock: Lock) -> dict[str, object]:
    gpu = {"hostRequirements": {"gpu": "optional"}} if lock.cuda else {}
    return {
        "name": lock.name,
        "build": {"dockerfile": "../Dockerfile", "context": ".."},
        **gpu,
        # Data loaders outgrow Docker's 64 MB. This is a limit, and reserves nothing.
        "runArgs": ["--shm-size=8g"],
        "init": True,
        "customizations": {
            "vscode": {
                "extensions": ["ms-python.python", "ms-toolsai.jupyter"],
                "settings": {"python.defaultInterpreterPath": f"{places.PREFIX}/bin/python"},
            }
        },
    }
