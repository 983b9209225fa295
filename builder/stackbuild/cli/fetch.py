"""Defines the `fetch` command."""

from collections.abc import Sequence
from pathlib import Path

import click

from stackbuild.app.fetch import fetch_stack, list_missing
from stackbuild.app.workspace import Workspace
from stackbuild.base.units import format_size
from stackbuild.cli.options import from_option, json_option
from stackbuild.cli.output import print_json, print_result
from stackbuild.cli.terminal import open_workspace


@click.command()
@click.argument("stack")
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also copy the files to this folder, for `build --offline --from` elsewhere.",
)
@from_option
@click.option(
    "--list", "only_list", is_flag=True, help="Print the missing files' addresses, and get none."
)
@click.option("--offline", is_flag=True, help="Use only the cache and --from.")
@json_option
def fetch(
    stack: str,
    folder: Path | None,
    local_files: Sequence[Path],
    only_list: bool,
    offline: bool,
    as_json: bool,
) -> None:
    """Download every file that building and testing a stack needs."""
    if only_list and folder:
        raise click.UsageError("--list gets no file, so it cannot fill a folder.")
    workspace = open_workspace(offline=offline)
    if only_list:
        _print_missing(workspace, stack, local_files, as_json)
        return
    locked = fetch_stack(workspace, stack, local_files, folder)
    name, files = locked.lock.name, locked.files
    size = sum(file.size for file in files)
    place, source = (folder, f" --from {folder}") if folder else ("the cache", "")
    print_result(
        {"name": name, "files": len(files), "size": size, "path": str(folder) if folder else None},
        f"{len(files)} files of {name}, {format_size(size)}, are in {place}. "
        f"Build with `stackbuild build {stack} --offline{source}`.",
        as_json=as_json,
    )


def _print_missing(
    workspace: Workspace, stack: str, local_files: Sequence[Path], as_json: bool
) -> None:
    locked, missing = list_missing(workspace, stack, local_files)
    size = sum(file.size for file in missing)
    if as_json:
        rows = [
            {"file": file.filename, "size": file.size, "sha256": file.sha256, "url": url}
            for file, url in missing.items()
        ]
        print_json({"name": locked.lock.name, "size": size, "missing": rows})
        return
    for url in filter(None, missing.values()):
        click.echo(url)
    workspace.reporter.note(
        f"Missing: {len(missing)} of {len(locked.files)} files, {format_size(size)}"
    )


COMMANDS = (fetch,)
