"""Defines the steps of publish.yml that run before and after its matrix."""

from pathlib import Path

import click

from publishing.page import TableRow, table
from publishing.policy import check_destination
from publishing.registry import find_published
from publishing.runner import annotate, folder, set_outputs, summarise, variable
from stackbuild.base.errors import InputError
from stackbuild.model.recipe import Recipe
from stackbuild.recipe.read import read_recipe


def recipes() -> list[Recipe]:
    return [read_recipe(path) for path in sorted(Path("recipes").glob("*.yaml"))]


@click.command()
def matrix() -> None:
    """List the recipes. If publishing is not allowed, list none, so that a fork does not fail."""
    try:
        check_destination(encrypted=variable("HAS_IMAGE_KEY") == "true")
    except InputError as error:
        annotate("warning", f"No image is published. {error.message} {error.hint}")
        set_outputs(recipes=[])
    else:
        set_outputs(recipes=[f"recipes/{recipe.path.name}" for recipe in recipes()])


@click.command()
def page() -> None:
    """Write the table of the stacks in the registry, including those from earlier runs."""
    published = {recipe.name: find_published(recipe.name) for recipe in recipes()}
    entries = [
        TableRow(
            each.lock, each.report.size, each.report.runs, each.report.gpu, str(each.reference)
        )
        for each in filter(None, published.values())
    ]
    text = f"# Published stacks\n\n{table(entries)}\n"
    if absent := [f"`{name}`" for name in published if not published[name]]:
        text += f"\nNot published: {', '.join(absent)}.\n"
    (folder("page") / "catalogue.md").write_text(text, encoding="utf-8")
    summarise(text)


STEPS = (matrix, page)
