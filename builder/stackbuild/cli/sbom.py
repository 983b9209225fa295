"""Defines the `sbom` command."""

from pathlib import Path

import click

from stackbuild.app.sbom import make_sbom
from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_json, print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.option(
    "-o",
    "--output",
    "path",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write, in place of stdout.",
)
@json_option
def sbom(stack: str, path: Path | None, as_json: bool) -> None:
    """List a built or pulled stack's packages, hashes and licences as CycloneDX JSON."""
    path = None if path == Path("-") else path
    image, document = make_sbom(open_workspace(), stack, path)
    count = len(document["components"])
    result = {"name": image.name, "digest": image.digest, "components": count}
    if path is None:
        print_json(result | {"sbom": document} if as_json else document)
        return
    sentence = f"Wrote {path}, with the {count} components of {image.name}."
    print_result(result | {"path": str(path)}, sentence, as_json=as_json)


COMMANDS = (sbom,)
