"""images, rm, prune and load: what is built."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from stackbuild.base.errors import StackbuildError
from stackbuild.base.settings import load_settings
from stackbuild.base.units import in_bytes
from stackbuild.cli.output import json_option, print_json, print_result, print_table
from stackbuild.cli.terminal import Terminal

if TYPE_CHECKING:
    from stackbuild.store.prune import Amount
    from stackbuild.store.store import Store
    from stackbuild.store.usage import Usage

_KEPT = "`stackbuild prune --all` also frees {}, which is slow to get back:"


@click.command()
@json_option
def images(as_json: bool) -> None:
    """Show the built and pulled images, and the space that they and the caches take.

    SIZE is what a push or an export moves. ON DISK adds the unpacked files. SHARED is the part
    of that which another image has too, and `rm` frees the rest.
    """
    from stackbuild.store.owners import owner_of
    from stackbuild.store.sizes import Sizes
    from stackbuild.store.store import Store
    from stackbuild.store.usage import usage_of

    settings, sizes = load_settings(), Sizes()
    store = Store(settings)
    _warn_of_damage(store)
    found, total = usage_of(store, store.images(), sizes)
    recipes = {name: (x := owner_of(store, name)) and x.recipe for name in store.names()}
    if as_json:
        print_json([_as_json(usage) | {"recipe": recipes.get(usage.image.name)} for usage in found])
        return
    if found:
        header = ("NAME", "DIGEST", "SIZE", "ON DISK", "SHARED", "RM FREES", "RECIPE")
        print_table(header, [[*_row(x), recipes.get(x.image.name) or "-"] for x in found])
        click.echo(f"\nImages take {in_bytes(total)} in {store.home}")
    else:
        click.echo("Nothing is built yet. `stackbuild list` shows the catalogue.")

    from stackbuild.store.prune import amounts
    from stackbuild.store.reclaimable import spare_in

    spares = spare_in(store, settings.cache)
    cheap, dear = (amounts([x for x in spares if x.is_dear == d], sizes) for d in (False, True))
    if cheap:
        _print_amounts("`stackbuild prune` frees {}:", cheap)
    if dear:
        _print_amounts(_KEPT, dear)


def _as_json(usage: "Usage") -> dict[str, object]:
    image = {"name": usage.image.name, "digest": usage.image.digest, "size": usage.image.size}
    return image | {"disk": usage.disk, "shared": usage.shared, "frees": usage.frees}


def _row(usage: "Usage") -> list[str]:
    sizes = (usage.image.size, usage.disk, usage.shared, usage.frees)
    return [usage.image.name, usage.image.digest[:19], *map(in_bytes, sizes)]


def _warn_of_damage(store: "Store") -> None:
    for name in sorted(set(store.names()) - {image.name for image in store.images()}):
        Terminal().warn(f"{name} is damaged. Build or pull it again, or `stackbuild rm {name}`.")


def _print_amounts(heading: str, amounts: "Sequence[Amount]") -> None:
    click.echo(heading.format(in_bytes(sum(amount.size for amount in amounts))))
    for amount in amounts:
        click.echo(f"{in_bytes(amount.size):>10}  {amount.what}")


@click.command()
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also free downloads, and whatever else is slow to get back.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be freed, and delete nothing.")
@json_option
def prune(everything: bool, dry_run: bool, as_json: bool) -> None:
    """Free the space that takes no download to get back.

    Images, your own files and what a running stack uses always stay.
    """
    from stackbuild.store import prune as pruning
    from stackbuild.store.store import Store

    settings = load_settings()
    store = Store(settings)
    _warn_of_damage(store)
    done = pruning.prune(store, settings.cache, Terminal(), everything=everything, dry_run=dry_run)
    if as_json:
        freed, kept = ({x.kind: x.size for x in part} for part in (done.freed, done.kept))
        print_json({"dry_run": dry_run, "size": sum(freed.values()), "freed": freed, "kept": kept})
        return
    if done.freed:
        _print_amounts("This would free {}:" if dry_run else "Freed {}:", done.freed)
    else:
        click.echo("There is nothing to free.")
    if done.kept:
        _print_amounts(_KEPT, done.kept)


@click.command()
@click.argument("stacks", nargs=-1, required=True, metavar="STACK...")
@json_option
def rm(stacks: tuple[str, ...], as_json: bool) -> None:
    """Remove images, and the layers that no other image has.

    Downloads stay, and so do a stack's home folder and what you installed there.
    """
    from stackbuild.app.stacks import stored_name
    from stackbuild.store.layout import DamagedStoreError
    from stackbuild.store.naming import release
    from stackbuild.store.store import Store
    from stackbuild.targets.wsl.distros import installed

    settings, terminal = load_settings(), Terminal()
    store = Store(settings)
    names = [stored_name(stack, store) for stack in stacks]
    in_distros = set(names)  # Assumed, if a distro's record is damaged.
    with suppress(StackbuildError):
        in_distros = {distro.stack for distro in installed(settings)}
    for name in names:
        store.remove(name)
        release(name, store, has_distro=name in in_distros)
        if (kept := store.stack_folder(name)).exists():
            terminal.note(f"Your files for {name} stay in {kept}")
    try:
        if not store.collect_garbage():
            terminal.note("The store is in use, so the space stays until `stackbuild prune`.")
    except DamagedStoreError as error:
        terminal.warn(f"{error.message}\nNo space is freed while `stackbuild images` shows damage.")
    print_result({"removed": names}, f"Removed {', '.join(names)}.", as_json=as_json)


@click.command()
@click.argument("stack")
@json_option
def load(stack: str, as_json: bool) -> None:
    """Put a built image into the Docker engine."""
    from stackbuild.app.stacks import built_image
    from stackbuild.store.store import Store
    from stackbuild.targets.docker import engine

    store, terminal = Store(load_settings()), Terminal()
    with store.in_use():
        image = built_image(stack, store, terminal)
        tag = engine.load(store, image, terminal)
    loaded = {"name": image.name, "digest": image.digest, "tag": tag}
    print_result(loaded, f"Loaded {tag}. Try `docker run --rm -it {tag}`.", as_json=as_json)


COMMANDS = (images, rm, prune, load)
