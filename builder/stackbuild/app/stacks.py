"""What a STACK argument means: a recipe's path, a catalogue name, or an image's name."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import is_file
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.store.owners import Owner, owner_of, owners_of_stack
from stackbuild.store.store import Store

if TYPE_CHECKING:
    from stackbuild.model.recipe import Recipe
    from stackbuild.net.downloads import Downloads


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
    project: "Recipe | None" = None
    """The recipe that was read, unless the lock came from `image`."""

    @property
    def files(self) -> list[LockedFile]:
        """All that building and testing need, the longest first."""
        distinct = {file.sha256: file for file in (*self.lock.packages, *self.lock.sandbox)}
        return sorted(distinct.values(), key=lambda file: -file.size)


def downloads_for(
    locked: Locked, brought: Sequence[Path], settings: Settings, reporter: Reporter
) -> "Downloads":
    """With whatever `brought` holds of the stack already in the cache."""
    from stackbuild.net.downloads import Downloads
    from stackbuild.net.local_files import take_brought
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
    images = (store.get(parent.image) for parent in recipe.ancestors() if parent.image)
    return tuple(_current(image, None, store) for image in images)


def locked_stack(stack: str, settings: Settings, reporter: Reporter) -> Locked:
    from stackbuild.build.reuse import Lenders
    from stackbuild.recipe.carried import recipe_to_json
    from stackbuild.recipe.catalogue import locate
    from stackbuild.resolve.current import is_locked, lock_if_needed, with_writable_lock
    from stackbuild.store.naming import follow

    store = Store(settings)
    stack = recipe_behind(stack, store)
    if not locate(stack, Path()):
        return _locked_image(built_image(stack, store, reporter), store)
    project = recipe_of(stack, store)
    follow(project, store)
    recipe = with_writable_lock(project, settings)
    lenders = lenders_to(recipe, store)
    with nullcontext() if is_locked(recipe) else store.in_use():  # Locking uses the caches.
        lock = lock_if_needed(recipe, settings, reporter, Lenders(store, lenders, reporter).read)
    index, carried = recipe.index or _own_index(lock), recipe_to_json(recipe, lock)
    locked = Locked(lock, index, recipe.wheels_folder, carried, lenders, project=project)
    # A pulled image may have the catalogue's name. One that merely shares a file's has no say.
    if not is_file(stack) and (image := _usable(store, recipe.name)):
        is_same = store.lock_of(image) == lock
        return replace(locked, lenders=(image,), image=image if is_same else None)
    return locked


def recipe_behind(stack: str, store: Store) -> str:
    """Returns the recipe's path if STACK is the name of a project's image, and otherwise STACK."""
    if is_file(stack):
        return stack
    _refuse_if_ambiguous(stack.lower(), store)
    path = _recipe_file(stack.lower(), store)
    owner = path and owner_of(store, stack.lower())
    return str(path) if owner and recipe_of(str(path), store).name == owner.stack else stack


def image_name(stack: str, store: Store) -> str:
    """Returns the name of the image that STACK means, whether or not it is built."""
    if not is_file(stack):
        return stack if stack in store.names() else stack.lower()
    from stackbuild.store.naming import name_for

    return name_for(recipe_of(stack, store), store)


def stored_name(stack: str, store: Store) -> str:
    """Returns the name of the stored image that STACK means, even if it or its recipe is broken."""
    names = store.names()
    if stack in names:
        return stack
    if is_file(stack):
        path = Path(stack).parent.resolve() / Path(stack).name
        own = [x for x in names if (owner := owner_of(store, x)) and owner.recipe_file == path]
        if len(own) == 1:
            return own[0]
    if (name := image_name(stack, store)) in names:
        return name
    raise _not_built(stack, store)


def built_image(stack: str, store: Store, reporter: Reporter, *, is_exact: bool = False) -> Image:
    """Returns the image that STACK means. Raises if it is not built, or is out of date.

    With `is_exact`, a name means its image even in the folder of another stack of that name.
    """
    if not is_file(stack):
        if not is_exact:
            _refuse_if_ambiguous(stack.lower(), store)
        return _current(store.get(stored_name(stack, store)), None, store)
    from stackbuild.store.naming import follow

    recipe = recipe_of(stack, store)
    if image := store.find(follow(recipe, store)):
        return _current(image, recipe, store)
    raise _not_built(stack, store)


def _current(image: Image, recipe: "Recipe | None", store: Store) -> Image:
    """Returns the image if it is up to date. Only this decides what happens to one that is not."""
    path = recipe.path if recipe else _recipe_file(image.name, store)
    if not (changed := _change_since(image, path, recipe, store)):
        return image
    raise StackbuildError(
        "image-stale",
        f"{changed} has changed since the image {image.name} was built.",
        f"Build it again with `stackbuild build {_as_typed(path) if path else image.name}`.",
    )


def _change_since(
    image: Image, path: Path | None, recipe: "Recipe | None", store: Store
) -> str | None:
    owner = owner_of(store, image.name) or Owner(image.name, "")
    if not path:  # So an upgrade of stackbuild, with its new locks, leaves catalogue images usable.
        return f"The lock of {image.name}" if owner.superseded == image.digest else None
    from stackbuild.store.outdated import change_since

    try:
        recipe = recipe or recipe_of(str(path), store)
    except InputError as error:
        return None if error.code == "unknown-stack" else str(path)  # Its parent image was removed.
    if recipe.name != owner.stack:  # The file is now another stack's recipe.
        return None
    return change_since(image, recipe, store, received=owner.has_received(image))


def _recipe_file(name: str, store: Store) -> Path | None:
    """Returns the recipe that built an image. A pulled or imported image has none."""
    owner = owner_of(store, name)
    if owner and not owner.recipe:
        return None
    if owner and owner.received and (image := _usable(store, name)) and owner.has_received(image):
        return None
    if owner and owner.recipe_file:
        return owner.recipe_file
    # The project may have moved here, or have been built by an earlier release.
    if recipe := _recipe_here(Path(owner.recipe).name if owner and owner.recipe else name, store):
        from stackbuild.store.naming import follow

        if name in store.names() and follow(recipe, store) == name:
            return owner.recipe_file if (owner := owner_of(store, name)) else None
    return None


def _recipe_here(name: str, store: Store) -> "Recipe | None":
    for path in filter(is_file, (name, f"{name}.yaml", f"{name}.yml")):
        with suppress(InputError):
            return recipe_of(path, store)
    return None


def _refuse_if_ambiguous(name: str, store: Store) -> None:
    """Raises if `name` is another project's image, and the current folder has a stack so called."""
    owner = owner_of(store, name)
    if not (owner and (other := owner.recipe_file)) or other.parent.samefile(Path()):
        return
    known = (x.recipe_file for x in owners_of_stack(store, name).values())
    here = next((path.name for path in known if path and path.parent.samefile(Path())), name)
    if (recipe := _recipe_here(here, store)) and recipe.name == name:
        raise InputError(
            "ambiguous-stack",
            f"{name} is the image of {other}, but this folder has its own stack of that name.",
            f"Give the recipe's path instead: {recipe.path.name} or {other}.",
        )


def _as_typed(path: Path) -> str:
    text = path.name if path.parent.samefile(Path()) else str(path)
    return f'"{text}"' if " " in text else text


def _not_built(stack: str, store: Store) -> StackbuildError:
    from stackbuild.recipe.catalogue import locate, unknown_stack

    if locate(stack, Path()):
        hint = f"Build it with `stackbuild build {stack}`."
        return StackbuildError("not-built", f"{stack} is not built yet.", hint)
    return unknown_stack(stack, store.names())


def _own_index(lock: Lock) -> str | None:
    """Returns the framework's own index, if the lock takes the framework from one."""
    wheel = next((x for x in lock.wheels if x.name == lock.distribution), None)
    if not wheel or wheel.source != "index":
        return None
    from stackbuild.compat.selection import index_of_wheel

    return index_of_wheel(wheel.name, wheel.version)


def _usable(store: Store, name: str) -> Image | None:
    """A damaged image counts as none, since building is how it is mended."""
    with suppress(StackbuildError):
        if (image := store.find(name)) and store.lock_of(image):
            return image if all(store.blob_path(x.digest).exists() for x in image.layers) else None
    return None


def _locked_image(image: Image, store: Store) -> Locked:
    from stackbuild.recipe.carried import read_carried
    from stackbuild.store.carried import carried_by

    carried = carried_by(store, image)
    lock = carried.lock
    if not carried.recipe.exists():
        return Locked(lock, _own_index(lock), Path(f"{lock.name}.wheels"), None, (image,), image)
    index = read_carried(carried.recipe, lock, image.name).index or _own_index(lock)
    text = carried.recipe.read_text(encoding="utf-8")
    return Locked(lock, index, carried.wheels_folder, text, (image,), image)


def _parent_in(store: Store, name: str, catalogued: "Recipe | None") -> "Recipe | None":
    from stackbuild.recipe.carried import read_carried
    from stackbuild.store.carried import carried_by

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
