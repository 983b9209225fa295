"""Defines the `lock` command."""

import click

from stackbuild.app.lock import lock_stack
from stackbuild.base.units import format_size
from stackbuild.cli.output import print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.option(
    "--security/--no-security",
    default=True,
    help="Take Debian's security updates. This is the default.",
)
@click.option("--upgrade", is_flag=True, help="Ignore the earlier lock's versions.")
def lock(stack: str, security: bool, upgrade: bool) -> None:
    """Pin every file of a recipe in NAME.lock.json, beside it."""
    locked, path = lock_stack(open_workspace(), stack, security=security, upgrade=upgrade)
    count, size = len(locked.packages), sum(file.size for file in locked.packages)
    print_result(
        {"name": locked.name, "path": str(path), "files": count, "size": size},
        f"Locked {count} files, {format_size(size)}, in {path}",
    )
