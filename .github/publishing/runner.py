"""Talking to GitHub's runner, and to the stackbuild command."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import click

from stackbuild.base.errors import StackbuildError


def variable(name: str) -> str:
    """Empty if it is unset, as a repository's variables are."""
    return os.environ.get(name, "").strip()


def folder(name: str) -> Path:
    """One that artifacts leave from, or arrive in."""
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
    """The command's JSON. A failed check is in there, for the caller to judge."""
    finished = subprocess.run(["stackbuild", *arguments, "--json"], stdout=subprocess.PIPE)
    if not finished.stdout:
        message = f"`stackbuild {arguments[0]}` ended with status {finished.returncode}."
        raise StackbuildError("no-answer", message, "Its own words are above.")
    document = json.loads(finished.stdout)
    if "error" in document:
        raise StackbuildError(**document["error"])
    return document


def _append(file_variable: str, line: str) -> None:
    with Path(os.environ[file_variable]).open("a", encoding="utf-8") as file:
        file.write(f"{line}\n")
