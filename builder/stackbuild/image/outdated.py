"""Tells whether a recipe, its local code or its lock has changed since an image was built."""

from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.lock.current import with_found_lock
from stackbuild.lock.file import read_lock
from stackbuild.recipe.model import Recipe


def change_since(image: Image, recipe: Recipe, store: Store, *, received: bool) -> str | None:
    """Returns what has changed, as the subject of a sentence, or None if the image is current.

    A pulled or imported image was built from its publisher's lock, so the local one does not count.
    """
    built = store.lock_of(image)
    if built.recipe_fingerprint != recipe.fingerprint():
        return str(recipe.path)
    if any(requirement.folder for requirement in recipe.pip):
        from stackbuild.image.carried import carried_by
        from stackbuild.lock.folders import has_current_code

        carried = carried_by(store, image).wheels_folder
        if not has_current_code(
            built, recipe, carried if carried.exists() else recipe.wheels_folder
        ):
            return f"The local code that {recipe.path} installs"
    path = with_found_lock(recipe, store.home).lock_path
    if received or not path.exists():
        return None
    lock = read_lock(path)
    return (
        str(path) if lock.recipe_fingerprint == built.recipe_fingerprint and lock != built else None
    )
