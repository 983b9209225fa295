"""Writes an image to a file in one of the export formats, and imports one from a file."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from stackbuild.app.outputs import check_replaceable, write_output
from stackbuild.app.stacks import built_image
from stackbuild.app.workspace import Workspace, uses_store
from stackbuild.base.errors import InputError
from stackbuild.base.progress import Reporter
from stackbuild.model.image import Image
from stackbuild.store.store import Store
from stackbuild.targets.archive.reader import import_image
from stackbuild.targets.archive.writer import archive_chunks
from stackbuild.targets.wsl.filesystem.distro import distro_chunks


@dataclass(frozen=True)
class Format:
    name: str
    chunks: Callable[[Store, Image, Reporter], Generator[bytes, None, None]]
    """Yields the bytes of the file."""
    next_step: str
    suffix: str | None = None
    """The ending of a file's name that implies this format."""


def _archive(store: Store, image: Image, reporter: Reporter) -> Generator[bytes, None, None]:
    with reporter.task(f"Writing {image.name}", image.size) as advance:
        yield from archive_chunks(store, image, f"{image.name}:latest", advance)


_FOR_WINDOWS = "On Windows, double-click it, or give it to `stackbuild wsl install`."
FORMATS = (
    Format("wsl", distro_chunks, _FOR_WINDOWS, ".wsl"),
    Format("docker", _archive, "`docker load --input` and `stackbuild import` read it."),
    Format("oci", _archive, "`stackbuild import` reads it, and so does skopeo as oci-archive."),
)


def format_for(output: Path, name: str | None) -> Format:
    """Returns the format that the user named, or else the one that the file's name implies."""
    implied = next((x for x in FORMATS if x.suffix == output.suffix.lower()), None)
    if not (chosen := next((x for x in FORMATS if x.name == name), implied)):
        message = f"The name {output} does not tell the format."
        raise InputError("usage", message, "Add --format wsl, docker or oci.")
    if implied and implied != chosen:
        message = f"The name {output} stands for the format {implied.name}, and not for {name}."
        raise InputError("usage", message, "End the name in .tar, or leave out --format.")
    return chosen


@uses_store
def export_stack(workspace: Workspace, stack: str, output: Path, kind: Format) -> tuple[Image, int]:
    """Writes the stack's image to `output`, and returns the image and the file's size."""
    check_replaceable(output, "exported stack")
    image = built_image(stack, workspace.store)
    with closing(kind.chunks(workspace.store, image, workspace.reporter)) as chunks:
        return image, write_output(output, chunks, image.size)


@uses_store
def import_file(workspace: Workspace, file: Path, name: str | None) -> Image:
    """Puts the image from an OCI or Docker archive into the store."""
    return import_image(workspace.store, file, workspace.reporter, name)
