"""Lists the store's images with the space that they take, and frees space."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from stackbuild.app.stacks import stored_name
from stackbuild.app.workspace import Workspace
from stackbuild.base.errors import StackbuildError
from stackbuild.editors.kernel import kernel_key
from stackbuild.editors.lab import lab_key
from stackbuild.store.blobs import DamagedStoreError
from stackbuild.store.naming import release_name
from stackbuild.store.owners import owner_of
from stackbuild.store.prune import (
    Amount,
    Pruned,
    amounts,
    collect_garbage,
    find_reclaimable,
    prune,
    remove_image,
)
from stackbuild.store.usage import Sizes, Usage, usage_of
from stackbuild.targets.wsl.records import read_records

_reclaimable = partial(find_reclaimable, kernel_key=kernel_key, lab_key=lab_key)


def list_images(workspace: Workspace, sizes: Sizes) -> tuple[list[tuple[Usage, str | None]], int]:
    """Returns each image's disk usage with its recipe's path, and the total for all images."""
    store = workspace.store
    _warn_of_damage(workspace)
    usages, total = usage_of(store, store.images(), sizes)
    owners = (owner_of(store, usage.image.name) for usage in usages)
    return [
        (x, owner.recipe if owner else None) for x, owner in zip(usages, owners, strict=True)
    ], total


def reclaimable_space(workspace: Workspace, sizes: Sizes) -> tuple[list[Amount], list[Amount]]:
    """Returns what `prune` would free, and what `prune --all` would free besides."""
    found = _reclaimable(workspace.store)
    cheap, expensive = ([x for x in found if x.is_expensive == wanted] for wanted in (False, True))
    return amounts(cheap, sizes), amounts(expensive, sizes)


def prune_store(workspace: Workspace, *, everything: bool, dry_run: bool) -> Pruned:
    """Deletes unpacked files and leftovers, and with `everything` the downloads too."""
    _warn_of_damage(workspace)
    store, reporter = workspace.store, workspace.reporter
    return prune(store, _reclaimable, reporter, everything=everything, dry_run=dry_run)


def remove_images(workspace: Workspace, stacks: Sequence[str]) -> list[str]:
    """Removes images and the layers that no other image has, and returns the images' names."""
    store, reporter = workspace.store, workspace.reporter
    names = [stored_name(stack, store) for stack in stacks]
    in_distros = set(names)  # This is assumed if a distro's record is damaged.
    with suppress(StackbuildError):
        in_distros = {distro.stack for distro in read_records(store).values()}
    for name in names:
        remove_image(store, name)
        release_name(name, store, has_distro=name in in_distros)
        if (kept := store.stack_folder(name)).exists():
            reporter.note(f"Your files for {name} stay in {kept}")
    try:
        if not collect_garbage(store):
            reporter.note(
                "The store is in use, so the space is not freed until `stackbuild prune`."
            )
    except DamagedStoreError as error:
        reporter.warn(f"{error.message}\nNo space is freed while `stackbuild images` shows damage.")
    return names


def _warn_of_damage(workspace: Workspace) -> None:
    store = workspace.store
    for name in sorted(set(store.names()) - {image.name for image in store.images()}):
        hint = f"Build or pull it again, or `stackbuild rm {name}`."
        workspace.reporter.warn(f"{name} is damaged. {hint}")
