"""Defines the `render` command."""

from pathlib import Path

import click

from stackbuild.app.render import render_stack
from stackbuild.cli.options import output_option
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@output_option("The folder to write to.", folder=True)
def render(stack: str, output: Path) -> None:
    """Write a Dockerfile and WSL2 setup scripts, which install the stack without stackbuild."""
    name, files, container = render_stack(open_workspace(), stack, output)
    written = ", ".join(str(file) for file in files if file.parent == output)
    sentence = f"Wrote {written} and the files that they read."
    if container:
        sentence += f"\n{container} opens it in an editor."
    print_result({"name": name, "files": [str(file) for file in files]}, sentence)
