"""What a STACK argument means: a recipe's path, a catalogue name, or an image's name."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.errors import InputError, StackbuildError
from stackbuild.files import is_file
from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.lock.model import Lock, LockedFile
from stackbuild.progress import Reporter
from stackbuild.settings import Settings

if TYPE_CHECKING:
    from stackbuild.net.downloads import Downloads
    from stackbuild.recipe.model import Recipe


@dataclass(frozen=True)
class Locked:
    """A lock, and what building it needs besides."""

    lock: Lock
    index: str | None
    wheels_folder: Path
    recipe: str | None
    """As an image carries it."""
    lenders: tuple[Image, ...]
    """The stored images that STACK or an `extends` names."""
    image: Image | None = None
    """The one that STACK names, if it has this lock."""

    @property
    def files(self) -> list[LockedFile]:
        """All that building and testing need, the longest first."""
        distinct = {file.sha256: file for file in (*self.lock.packages, *self.lock.sandbox)}
        return sorted(distinct.values(), key=lambda file: -file.size)


def downloads_for(
    locked: Locked, brought: Sequence[Path], settings: Settings, reporter: Reporter
) -> "Downloads":
    """With whatever `brought` holds of the stack already in the cache."""
    from stackbuild.net.brought import take_brought
    from stackbuild.net.downloads import Downloads
    from stackbuild.net.mirrors import load_mirrors

    downloads = Downloads(
        settings,
        load_mirrors(),
        reporter,
        index=locked.index,
        wheels_folder=locked.wheels_folder,
        debian_snapshot=locked.lock.debian_snapshot,
    )
    take_brought(brought, locked.files, downloads, reporter)
    return downloads


def recipe_of(stack: str, store: Store) -> "Recipe":
    from stackbuild.recipe.read import find_recipe

    return find_recipe(stack, partial(_parent_in, store))


def lenders_to(recipe: "Recipe", store: Store) -> tuple[Image, ...]:
    return tuple(store.get(parent.image) for parent in recipe.ancestors() if parent.image)


def locked_stack(stack: str, settings: Settings, reporter: Reporter) -> Locked:
    from stackbuild.image.lending import Lenders
    from stackbuild.lock.current import is_locked, lock_if_needed, with_writable_lock
    from stackbuild.recipe.carried import recipe_to_json
    from stackbuild.recipe.catalogue import locate

    store = Store(settings)
    if not locate(stack, Path()):
        return _locked_image(built_image(stack, store, reporter), store)
    recipe = with_writable_lock(recipe_of(stack, store), settings)
    lenders = lenders_to(recipe, store)
    with nullcontext() if is_locked(recipe) else store.in_use():  # Locking uses the caches.
        lock = lock_if_needed(recipe, settings, reporter, Lenders(store, lenders, reporter).read)
    index = recipe.index
    if not (index or settings.offline) and any(wheel.source == "index" for wheel in lock.wheels):
        from stackbuild.compat.plan import plan
        from stackbuild.lock.newer import looking_up

        index = plan(recipe, looking_up(settings, reporter)).index
    locked = Locked(lock, index, recipe.wheels_folder, recipe_to_json(recipe, lock), lenders)
    # A pulled image may have the catalogue's name. One that merely shares a file's has no say.
    if not is_file(stack) and (image := _usable(store, recipe.name)):
        is_same = store.lock_of(image) == lock
        return replace(locked, lenders=(image,), image=image if is_same else None)
    return locked


def built_image(stack: str, store: Store, reporter: Reporter) -> Image:
    recipe = recipe_of(stack, store) if is_file(stack) else None
    if image := store.find(recipe.name if recipe else stack) or store.find(stack.lower()):
        if recipe and recipe.fingerprint() != store.lock_of(image).recipe_fingerprint:
            reporter.warn(f"{stack} has changed since it was built: `stackbuild build {stack}`.")
        return image
    from stackbuild.recipe.catalogue import locate, unknown_stack

    if locate(stack, Path()):
        hint = f"Build it with `stackbuild build {stack}`."
        raise StackbuildError("not-built", f"{stack} is not built yet.", hint)
    raise unknown_stack(stack, store.names())


def _usable(store: Store, name: str) -> Image | None:
    """A damaged image counts as none, since building is how it is mended."""
    with suppress(StackbuildError):
        if (image := store.find(name)) and store.lock_of(image):
            return image if all(store.blob_path(x.digest).exists() for x in image.layers) else None
    return None


def _locked_image(image: Image, store: Store) -> Locked:
    from stackbuild.image.carried import carried_by
    from stackbuild.recipe.carried import read_carried

    carried = carried_by(store, image)
    lock = carried.lock
    if not carried.recipe.exists():
        return Locked(lock, None, Path(f"{lock.name}.wheels"), None, (image,), image)
    index = read_carried(carried.recipe, lock, image.name).index
    text = carried.recipe.read_text(encoding="utf-8")
    return Locked(lock, index, carried.wheels_folder, text, (image,), image)


def _parent_in(store: Store, name: str, catalogued: "Recipe | None") -> "Recipe | None":
    from stackbuild.image.carried import carried_by
    from stackbuild.recipe.carried import read_carried

    if not (image := _usable(store, name)):
        return None
    carried = carried_by(store, image)
    if catalogued:
        # The catalogue gives the meaning, so that a fingerprint does not depend on the store.
        is_same = catalogued.fingerprint() == carried.lock.recipe_fingerprint
        return replace(catalogued, image=name, path=carried.recipe if is_same else catalogued.path)
    if not carried.recipe.exists():
        raise InputError(
            "no-recipe",
            f"The image {name} carries no recipe, as an earlier stackbuild built it.",
            "Build it again from its recipe, or extend that recipe's file.",
        )
    return read_carried(carried.recipe, carried.lock, name)
