"""list, lock and render: from recipes to files."""

from pathlib import Path

import click

from stackbuild.cli.output import in_bytes, json_option, print_json, print_result, print_table
from stackbuild.cli.terminal import Terminal
from stackbuild.settings import load_settings


@click.command("list")
@json_option
def list_catalogue(as_json: bool) -> None:
    """Show the catalogue of ready stacks."""
    from stackbuild.compat.plan import plan
    from stackbuild.lock.current import matching_lock
    from stackbuild.recipe.catalogue import catalogue
    from stackbuild.recipe.read import read_recipe

    columns = ("framework", "version", "python", "cuda", "cudnn")
    entries = []
    for name, path in catalogue().items():
        recipe = read_recipe(path)
        lock = matching_lock(recipe)
        stack = lock or plan(recipe)
        versions = {column: getattr(stack, column) for column in columns}
        entries.append({"name": name, **versions, "locked": lock is not None})
    if as_json:
        print_json(entries)
    else:
        rows = [[e["name"], *map(e.get, columns), "yes" if e["locked"] else "no"] for e in entries]
        print_table(("NAME", "FRAMEWORK", "VERSION", "PYTHON", "CUDA", "CUDNN", "LOCKED"), rows)


@click.command()
@click.argument("stack")
@click.option("--security", is_flag=True, help="Take Debian's security updates too.")
@click.option("--upgrade", is_flag=True, help="Choose anew, and keep no version of the old lock.")
@json_option
def lock(stack: str, security: bool, upgrade: bool, as_json: bool) -> None:
    """Pin every file of a recipe in NAME.lock.json, beside it."""
    from stackbuild.lock.current import relock, with_writable_lock
    from stackbuild.recipe.read import find_recipe

    settings = load_settings()
    recipe = with_writable_lock(find_recipe(stack), settings, anew=True)
    locked = relock(recipe, settings, Terminal(), security=security, upgrade=upgrade)
    count, size = len(locked.packages), sum(file.size for file in locked.packages)
    print_result(
        {"name": locked.name, "path": str(recipe.lock_path), "files": count, "size": size},
        f"Locked {count} files, {in_bytes(size)}, in {recipe.lock_path}",
        as_json=as_json,
    )


@click.command()
@click.argument("stack")
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to.",
)
@json_option
def render(stack: str, folder: Path, as_json: bool) -> None:
    """Write a Dockerfile that builds the stack without stackbuild."""
    from stackbuild.cli.stacks import locked_stack
    from stackbuild.net.mirrors import load_mirrors
    from stackbuild.render import dockerfile

    locked = locked_stack(stack, load_settings(), Terminal())
    files = dockerfile.render(
        locked.lock,
        folder,
        mirrors=load_mirrors(),
        index=locked.index,
        wheels_folder=locked.wheels_folder,
    )
    print_result(
        {"name": locked.lock.name, "files": [str(file) for file in files]},
        f"Wrote {folder / 'Dockerfile'} and the {len(files) - 1} files that it reads.",
        as_json=as_json,
    )


COMMANDS = (list_catalogue, lock, render)
