"""fetch: a stack's files, for a build without the network."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.base.units import in_bytes
from stackbuild.cli.output import json_option, print_json, print_result
from stackbuild.cli.terminal import Terminal

if TYPE_CHECKING:
    from stackbuild.model.lock import LockedFile
    from stackbuild.net.downloads import Downloads

_CONNECTIONS = 6

from_option = click.option(
    "--from",
    "brought",
    metavar="PATH",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="A file or a folder with packages that need no download. May be repeated.",
)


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
    brought: Sequence[Path],
    only_list: bool,
    offline: bool,
    as_json: bool,
) -> None:
    """Download every file that building and testing a stack needs."""
    from stackbuild.app.stacks import downloads_for, locked_stack
    from stackbuild.base.workers import run_all
    from stackbuild.net.disk_space import announce_download
    from stackbuild.store.store import Store

    if only_list and folder:
        raise click.UsageError("--list gets no file, so it cannot fill a folder.")
    settings, terminal = load_settings(offline=offline), Terminal()
    locked = locked_stack(stack, settings, terminal)
    name, files = locked.lock.name, locked.files
    with Store(settings).in_use():
        downloads = downloads_for(locked, brought, settings, terminal)
        if only_list:
            _list_missing(name, files, downloads, terminal, as_json)
            return
        get, copies = downloads.get, []
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            get = partial(_get_into, folder, downloads)
            copies = [(folder, f.size) for f in files if not (folder / f.filename).exists()]
        announce_download(files, downloads, terminal, *copies)
        with terminal.stage("fetch"):
            run_all([partial(get, file) for file in files], _CONNECTIONS)
    size = sum(file.size for file in files)
    place, source = (folder, f" --from {folder}") if folder else ("the cache", "")
    print_result(
        {"name": name, "files": len(files), "size": size, "path": str(folder) if folder else None},
        f"{len(files)} files of {name}, {in_bytes(size)}, are in {place}. "
        f"Build with `stackbuild build {stack} --offline{source}`.",
        as_json=as_json,
    )


def _get_into(folder: Path, downloads: "Downloads", file: "LockedFile") -> Path:
    import shutil

    from stackbuild.base.files import move_into_place, scratch, sha256_of

    target = folder / file.filename
    if not (target.is_file() and sha256_of(target) == file.sha256):
        with scratch(folder) as draft:
            shutil.copyfile(downloads.get(file), draft)
            move_into_place(draft, target)
    return target


def _list_missing(
    name: str,
    files: Sequence["LockedFile"],
    downloads: "Downloads",
    reporter: Reporter,
    as_json: bool,
) -> None:
    from stackbuild.base.workers import run_all
    from stackbuild.net.mirrors import redact

    def address(file: "LockedFile") -> str | None:
        try:
            return redact(downloads.address(file))
        except StackbuildError as error:
            reporter.warn(f"{file.filename} has no known address: {error.message.splitlines()[-1]}")
            return None

    missing = [file for file in files if file.source != "local" and not downloads.has_intact(file)]
    urls = run_all([partial(address, file) for file in missing], _CONNECTIONS)
    size = sum(file.size for file in missing)
    if as_json:
        rows = [
            {"file": file.filename, "size": file.size, "sha256": file.sha256, "url": url}
            for file, url in zip(missing, urls, strict=True)
        ]
        print_json({"name": name, "size": size, "missing": rows})
        return
    for url in filter(None, urls):
        click.echo(url)
    reporter.note(f"Missing: {len(missing)} of {len(files)} files, {in_bytes(size)}")


COMMANDS = (fetch,)
