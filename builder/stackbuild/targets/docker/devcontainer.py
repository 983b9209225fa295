"""Writes a devcontainer.json that builds the rendered Dockerfile."""

import json
from pathlib import Path

from stackbuild.base.files import write_atomically
from stackbuild.model import places
from stackbuild.model.lock import Lock
from stackbuild.targets.rendering import NOTICE, is_user_owned


def render(lock: Lock, folder: Path) -> Path | None:
    """Writes the file and returns its path, or returns None if the user has their own."""
    path = folder / ".devcontainer" / "devcontainer.json"
    # Editors prefer this path to .devcontainer.json, so our file would hide the user's.
    if is_user_owned(path) or (folder / ".devcontainer.json").exists():
        return None
    gpu = {"hostRequirements": {"gpu": "optional"}} if lock.cuda else {}
    settings = {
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
    write_atomically(path, f"// {NOTICE}\n{json.dumps(settings, indent=2)}\n".encode())
    return path
