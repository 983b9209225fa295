"""Defines the `load` command."""

import click

from stackbuild.app.load import load_into_docker
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
def load(stack: str) -> None:
    """Put a built image into the Docker engine."""
    image, tag = load_into_docker(open_workspace(), stack)
    loaded = {"name": image.name, "digest": image.digest, "tag": tag}
    print_result(loaded, f"Loaded {tag}. Try `docker run --rm -it {tag}`.")
