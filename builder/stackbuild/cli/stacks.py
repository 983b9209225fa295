"""What a STACK argument means: a recipe's path, a catalogue name, or an image's name."""

from dataclasses import dataclass
from pathlib import Path

from stackbuild.errors import StackbuildError
from stackbuild.files import is_file
from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.lock.model import Lock
from stackbuild.progress import Reporter
from stackbuild.settings import Settings


@dataclass(frozen=True)
class Locked:
    """A lock, and the two places that it does not name."""

    lock: Lock
    index: str | None
    wheels_folder: Path


def locked_stack(stack: str, settings: Settings, reporter: Reporter) -> Locked:
    from stackbuild.compat.plan import plan
    from stackbuild.lock.current import lock_if_needed, with_writable_lock
    from stackbuild.lock.newer import looking_up
    from stackbuild.recipe.catalogue import locate
    from stackbuild.recipe.read import read_recipe

    if path := locate(stack, Path()):
        recipe = with_writable_lock(read_recipe(path), settings)
        lock = lock_if_needed(recipe, settings, reporter)
        uses_index = any(wheel.source == "index" for wheel in lock.wheels)
        look_up = looking_up(settings, reporter)
        index = recipe.index or (plan(recipe, look_up).index if uses_index else None)
        return Locked(lock, index, recipe.wheels_folder)
    store = Store(settings)
    lock = store.lock_of(built_image(stack, store, reporter))
    return Locked(lock, None, Path(f"{lock.name}.wheels"))


def built_image(stack: str, store: Store, reporter: Reporter) -> Image:
    recipe = None
    if is_file(stack):
        from stackbuild.recipe.read import read_recipe

        recipe = read_recipe(Path(stack))
    if image := store.find(recipe.name if recipe else stack) or store.find(stack.lower()):
        if recipe and recipe.fingerprint() != store.lock_of(image).recipe_fingerprint:
            reporter.warn(f"{stack} has changed since it was built: `stackbuild build {stack}`.")
        return image
    from stackbuild.recipe.catalogue import locate, unknown_stack

    if locate(stack, Path()):
        hint = f"Build it with `stackbuild build {stack}`."
        raise StackbuildError("not-built", f"{stack} is not built yet.", hint)
    raise unknown_stack(stack, store.names())
