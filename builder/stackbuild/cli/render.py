"""Defines the `render` command."""

from pathlib import Path

import click

from stackbuild.app.render import render_stack
from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@json_option
def render(stack: str, folder: Path, as_json: bool) -> None:
    """Write a Dockerfile and WSL2 setup scripts, which install the stack without stackbuild."""
    name, files, container = render_stack(open_workspace(), stack, folder)
    written = ", ".join(str(file) for file in files if file.parent == folder)
    sentence = f"Wrote {written} and the files that they read."
    if container:
        sentence += f"\n{container} opens it in an editor."
    print_result({"name": name, "files": [str(file) for file in files]}, sentence, as_json=as_json)


COMMANDS = (render,)
