"""Defines the `sbom` command."""

from pathlib import Path

import click

from stackbuild.app.sbom import make_sbom
from stackbuild.cli.options import output_option
from stackbuild.cli.output import print_json, print_result, wants_json
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@output_option("The file to write, instead of stdout.", required=False)
def sbom(stack: str, output: Path | None) -> None:
    """List a built or pulled stack's packages, hashes and licences as CycloneDX JSON."""
    path = None if output == Path("-") else output
    image, document = make_sbom(open_workspace(), stack, path)
    count = len(document["components"])
    result = {"name": image.name, "digest": image.digest, "components": count}
    if path is None:
        print_json(result | {"sbom": document} if wants_json() else document)
        return
    sentence = f"Wrote {path}, with the {count} components of {image.name}."
    print_result(result | {"path": str(path)}, sentence)
