"""Prints results as JSON, or as plain tables that read the same in a log as in a terminal."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from stackbuild.base.errors import StackbuildError
from stackbuild.base.units import format_size

if TYPE_CHECKING:
    from stackbuild.model.image import Image

JSON_OPTION = click.Option(
    ["--json"],
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, value: context.meta.update(json=value),
    help="Print the result as JSON.",
)


def wants_json() -> bool:
    return bool(click.get_current_context().meta.get("json"))


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_result(document: object, sentence: str) -> None:
    if wants_json():
        print_json(document)
    else:
        click.echo(sentence)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str | None]]) -> None:
    lines = [[cell or "-" for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True))
        click.secho(text.rstrip(), bold=line is lines[0])


def print_error(error: StackbuildError, *, as_json: bool) -> None:
    if as_json:
        print_json({"error": {"code": error.code, "message": error.message, "hint": error.hint}})
        return
    click.echo(f"{click.style('error:', fg='red', bold=True)} {error.message}", err=True)
    for line in error.hint.splitlines():
        click.echo(f"{click.style('hint:', fg='cyan')} {line}", err=True)


def image_json(image: "Image") -> dict[str, object]:
    return {"name": image.name, "digest": image.digest, "size": image.size}


def describe_image(image: "Image") -> str:
    return f"{image.name} ({format_size(image.size)}, {image.digest[:19]})"
