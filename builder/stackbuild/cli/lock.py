"""Defines the `lock` command."""

import click

from stackbuild.app.lock import lock_stack
from stackbuild.base.units import format_size
from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.option(
    "--security/--no-security",
    default=True,
    help="Take Debian's security updates. This is the default.",
)
@click.option("--upgrade", is_flag=True, help="Keep no version of the earlier lock.")
@json_option
def lock(stack: str, security: bool, upgrade: bool, as_json: bool) -> None:
    """Pin every file of a recipe in NAME.lock.json, beside it."""
    locked, path = lock_stack(open_workspace(), stack, security=security, upgrade=upgrade)
    count, size = len(locked.packages), sum(file.size for file in locked.packages)
    print_result(
        {"name": locked.name, "path": str(path), "files": count, "size": size},
        f"Locked {count} files, {format_size(size)}, in {path}",
        as_json=as_json,
    )


COMMANDS = (lock,)
