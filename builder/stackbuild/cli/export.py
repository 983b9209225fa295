"""export and import: an image to a file, and back."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

import click

from stackbuild.app.outputs import check_replaceable
from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import move_into_place, scratch
from stackbuild.base.settings import load_settings
from stackbuild.base.units import in_bytes
from stackbuild.cli.output import json_option, print_result
from stackbuild.cli.registry import name_option
from stackbuild.cli.terminal import Terminal

_NEXT_STEPS = {
    "wsl": "On Windows, double-click it, or give it to `stackbuild wsl install`.",
    "docker": "`docker load --input` and `stackbuild import` read it.",
    "oci": "`stackbuild import` reads it, and so does skopeo as oci-archive.",
}


@click.command()
@click.argument("stack")
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(_NEXT_STEPS), case_sensitive=False),
    help="A WSL2 distro, or an image archive. A name that ends in .wsl implies wsl.",
)
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), metavar="FILE"
)
@json_option
def export(stack: str, kind: str | None, output: Path, as_json: bool) -> None:
    """Write a built image to a file: a WSL2 distro, or an archive for a machine with no network."""
    from stackbuild.app.stacks import built_image
    from stackbuild.store.store import Store
    from stackbuild.targets.archive.writer import archive_chunks
    from stackbuild.targets.wsl.rootfs.distro import distro_chunks

    kind = _format(kind, output)
    check_replaceable(output, "exported stack")
    store, terminal = Store(load_settings()), Terminal()
    with store.in_use():
        image = built_image(stack, store, terminal)
        if kind == "wsl":
            size = _write(output, distro_chunks(store, image, terminal), image.size)
        else:
            with terminal.task(f"Writing {image.name}", image.size) as advance:
                chunks = archive_chunks(store, image, f"{image.name}:latest", advance)
                size = _write(output, chunks, image.size)
    exported = {"name": image.name, "digest": image.digest, "format": kind}
    print_result(
        exported | {"path": str(output.absolute()), "size": size},
        f"Wrote {output} ({in_bytes(size)}). {_NEXT_STEPS[kind]}",
        as_json=as_json,
    )


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@name_option
@json_option
def import_(file: Path, name: str | None, as_json: bool) -> None:
    """Put a stack into the store, from a file of `export --format docker|oci` or `docker save`."""
    from stackbuild.store.store import Store
    from stackbuild.targets.archive.reader import import_image

    store = Store(load_settings())
    with store.in_use():
        image = import_image(store, file, Terminal(), name)
    print_result(
        {"name": image.name, "digest": image.digest, "size": image.size},
        f"Imported {image.name} ({in_bytes(image.size)}, {image.digest[:19]}).",
        as_json=as_json,
    )


def _format(given: str | None, output: Path) -> str:
    is_distro = output.suffix.lower() == ".wsl"
    if is_distro and given not in (None, "wsl"):
        message = f"Windows would take {output} for a distro, which --format {given} is not."
        raise InputError("usage", message, "End the name in .tar, or leave out --format.")
    if not is_distro and given is None:
        message = f"The name {output} does not tell the format."
        raise InputError("usage", message, "Add --format wsl, docker or oci.")
    return given or "wsl"


def _write(path: Path, chunks: Iterable[bytes], about: int) -> int:
    """The file appears whole or not at all. Returns its size."""
    target = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise InputError("unwritable", f"{path} is not an ordinary file.", "Give -o a file's name.")
    try:
        with scratch(target.parent) as draft:
            with draft.open("wb") as file:
                file.writelines(chunks)
                size = file.tell()
            move_into_place(draft, target)
    except OSError as error:
        if error.filename and not target.is_relative_to(Path(error.filename).parent):
            raise  # It came from reading the store.
        if error.errno in (errno.ENOSPC, errno.EFBIG):
            message = f"There is no room for {path}, which takes about {in_bytes(about)}."
            hint = "Free some space, or choose another disk. FAT32 holds no file over 4 GB."
            raise StackbuildError("disk-full", message, hint) from None
        message = f"Cannot write {path}: {error.strerror}."
        raise InputError("unwritable", message, "Give -o another path.") from None
    return size


COMMANDS = (export, import_)
