"""Tells whether a recipe, its local code or its lock has changed since an image was built."""

from stackbuild.model.image import Image
from stackbuild.model.lock_json import read_lock
from stackbuild.model.recipe import Recipe
from stackbuild.resolve.lock_status import has_current_wheels, with_found_lock
from stackbuild.store.embedded import embedded_files
from stackbuild.store.store import Store


def change_since(image: Image, recipe: Recipe, store: Store, *, received: bool) -> str | None:
    """Returns what has changed, as the subject of a sentence, or None if the image is current.

    A pulled or imported image was built from its publisher's lock, so the local one does not count.
    """
    built = store.lock_of(image)
    if built.recipe_fingerprint != recipe.fingerprint():
        return str(recipe.path)
    wheels = recipe.wheels_folder
    if any(x.source == "local" for x in built.wheels) and any(x.local_path for x in recipe.pip):
        # The image's own copies count, since `lock` may have replaced those beside the recipe.
        embedded = embedded_files(store, image).wheels_folder
        wheels = embedded if embedded.exists() else wheels
    if not has_current_wheels(built, recipe, wheels):
        return f"The local code or a hash that {recipe.path} names"
    path = with_found_lock(recipe, store.home).lock_path
    if received or not path.exists():
        return None
    lock = read_lock(path)
    return (
        str(path) if lock.recipe_fingerprint == built.recipe_fingerprint and lock != built else None
    )
