"""Defines the `export` and `import` commands."""

from pathlib import Path

import click

from stackbuild.app.export import FORMATS, export_stack, format_for, import_file
from stackbuild.base.units import format_size
from stackbuild.cli.options import image_name_option, json_option
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.option(
    "--format",
    "kind",
    type=click.Choice([each.name for each in FORMATS], case_sensitive=False),
    help="A WSL2 distro, or an image archive. A name that ends in .wsl implies wsl.",
)
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="FILE"
)
@json_option
def export(stack: str, kind: str | None, output: Path, as_json: bool) -> None:
    """Write a built image to a file: a WSL2 distro, or an archive for a machine with no network."""
    chosen = format_for(output, kind)
    image, size = export_stack(open_workspace(), stack, output, chosen)
    exported = {"name": image.name, "digest": image.digest, "format": chosen.name}
    print_result(
        exported | {"path": str(output.absolute()), "size": size},
        f"Wrote {output} ({format_size(size)}). {chosen.next_step}",
        as_json=as_json,
    )


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@image_name_option
@json_option
def import_(file: Path, name: str | None, as_json: bool) -> None:
    """Put a stack into the store, from a file of `export --format docker|oci` or `docker save`."""
    image = import_file(open_workspace(), file, name)
    print_result(
        {"name": image.name, "digest": image.digest, "size": image.size},
        f"Imported {image.name} ({format_size(image.size)}, {image.digest[:19]}).",
        as_json=as_json,
    )


COMMANDS = (export, import_)
