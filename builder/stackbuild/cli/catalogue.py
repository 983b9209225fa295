"""Defines the `list` command."""

import click

from stackbuild.cli.output import print_json, print_table, wants_json
from stackbuild.recipe.listing import listing


@click.command("list")
def list_catalogue() -> None:
    """Show the catalogue of ready stacks."""
    entries = listing()
    if wants_json():
        print_json(entries)
    else:
        shown = [entry | {"locked": "yes" if entry["locked"] else "no"} for entry in entries]
        print_table([key.upper() for key in shown[0]], [list(row.values()) for row in shown])
