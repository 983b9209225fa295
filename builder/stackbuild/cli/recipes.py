"""list, lock and render: from recipes to files."""

from pathlib import Path

import click

from stackbuild.base.settings import load_settings
from stackbuild.base.units import in_bytes
from stackbuild.cli.output import json_option, print_json, print_result, print_table
from stackbuild.cli.terminal import Terminal


@click.command("list")
@json_option
def list_catalogue(as_json: bool) -> None:
    """Show the catalogue of ready stacks."""
    from stackbuild.recipe.listing import listing

    entries = listing()
    if as_json:
        print_json(entries)
    else:
        shown = [entry | {"locked": "yes" if entry["locked"] else "no"} for entry in entries]
        print_table([key.upper() for key in shown[0]], [list(row.values()) for row in shown])


@click.command()
@click.argument("stack")
@click.option(
    "--security/--no-security",
    default=True,
    help="Take Debian's security updates. This is the default.",
)
@click.option("--upgrade", is_flag=True, help="Choose anew, and keep no version of the old lock.")
@json_option
def lock(stack: str, security: bool, upgrade: bool, as_json: bool) -> None:
    """Pin every file of a recipe in NAME.lock.json, beside it."""
    from stackbuild.app.stacks import lenders_to, recipe_behind, recipe_of
    from stackbuild.build.reuse import Lenders
    from stackbuild.resolve.current import relock, with_writable_lock
    from stackbuild.store.naming import follow, mark_relocked
    from stackbuild.store.store import Store

    settings, terminal = load_settings(), Terminal()
    store = Store(settings)
    with store.in_use():
        project = recipe_of(recipe_behind(stack, store), store)
        follow(project, store)  # While its earlier lock still shows which image is its own.
        recipe = with_writable_lock(project, settings, anew=True)
        read = Lenders(store, lenders_to(recipe, store), terminal).read
        locked = relock(
            recipe, settings, terminal, security=security, upgrade=upgrade, installed=read
        )
        mark_relocked(project, locked, store)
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
    """Write a Dockerfile and WSL2 setup scripts, which install the stack without stackbuild."""
    from stackbuild.app.outputs import check_replaceable_folder
    from stackbuild.app.stacks import locked_stack
    from stackbuild.net.mirrors import load_mirrors
    from stackbuild.targets.docker import devcontainer, dockerfile
    from stackbuild.targets.rendering.folder import INPUTS
    from stackbuild.targets.wsl import setup_scripts as scripts

    check_replaceable_folder(folder / INPUTS, "lock.json")
    locked, mirrors = locked_stack(stack, load_settings(), Terminal()), load_mirrors()
    files = dockerfile.render(
        locked.lock, folder, mirrors=mirrors, index=locked.index, wheels_folder=locked.wheels_folder
    )
    files += scripts.render(locked.lock, folder, mirrors=mirrors, index=locked.index)
    for script in (folder / scripts.SHELL, folder / scripts.POWERSHELL):
        if script not in files:
            Terminal().note(f"{script} is your own, and stays as it is.")
    written = ", ".join(str(file) for file in files if file.parent == folder)
    sentence = f"Wrote {written} and the files that they read."
    if container := devcontainer.render(locked.lock, folder):
        files.append(container)
        sentence += f"\n{container} opens it in an editor."
    else:
        Terminal().note(f"{folder} has a devcontainer.json of your own, which stays as it is.")
    document = {"name": locked.lock.name, "files": [str(file) for file in files]}
    print_result(document, sentence, as_json=as_json)


COMMANDS = (list_catalogue, lock, render)
