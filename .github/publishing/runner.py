"""Exchanges inputs and outputs with GitHub's runner, and runs the stackbuild command."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import click

from stackbuild.base.errors import StackbuildError


def variable(name: str) -> str:
    """Returns an environment variable, or an empty string, as GitHub does for an unset one."""
    return os.environ.get(name, "").strip()


def folder(name: str) -> Path:
    """Returns a temporary folder for uploading or downloading artifacts."""
    path = Path(os.environ["RUNNER_TEMP"], name)
    path.mkdir(exist_ok=True)
    return path


def set_outputs(**values: object) -> None:
    for key, value in values.items():
        text = " ".join(value.split()) if isinstance(value, str) else json.dumps(value)
        _append("GITHUB_OUTPUT", f"{key}={text}")


def summarise(markdown: str) -> None:
    click.echo(markdown)
    _append("GITHUB_STEP_SUMMARY", markdown)


def annotate(level: str, message: str) -> None:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    click.echo(f"::{level}::{escaped}")


def stackbuild(*arguments: str | Path) -> Any:
    """Runs stackbuild and returns its JSON. An error is raised, but a failed check is not."""
    finished = subprocess.run(["stackbuild", *arguments, "--json"], stdout=subprocess.PIPE)
    if not finished.stdout:
        message = f"`stackbuild {arguments[0]}` ended with status {finished.returncode}."
        raise StackbuildError("no-answer", message, "Its output is above.")
    document = json.loads(finished.stdout)
    if "error" in document:
        raise StackbuildError(**document["error"])
    return document


def _append(file_variable: str, line: str) -> None:
    with Path(os.environ[file_variable]).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")
