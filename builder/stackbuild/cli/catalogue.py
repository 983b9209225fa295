"""Defines the `list` command."""

import click

from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_json, print_table
from stackbuild.recipe.listing import listing


@click.command("list")
@json_option
def list_catalogue(as_json: bool) -> None:
    """Show the catalogue of ready stacks."""
    entries = listing()
    if as_json:
        print_json(entries)
    else:
        shown = [entry | {"locked": "yes" if entry["locked"] else "no"} for entry in entries]
        print_table([key.upper() for key in shown[0]], [list(row.values()) for row in shown])


COMMANDS = (list_catalogue,)
