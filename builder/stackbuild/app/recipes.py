"""Reads recipes whose `extends:` may name an image in the store."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.model.image import Image
from stackbuild.model.recipe import Recipe
from stackbuild.recipe.embedded import read_embedded_recipe
from stackbuild.recipe.read import find_recipe
from stackbuild.store.embedded import embedded_files
from stackbuild.store.store import Store


def load_recipe(stack: str, store: Store) -> Recipe:
    """Reads the recipe that a path or a catalogue name means, with its parents."""
    return find_recipe(stack, partial(_parent_from_store, store))


def intact_image(store: Store, name: str) -> Image | None:
    """Returns the image of that name, unless it is damaged and so has to be built again."""
    with suppress(StackbuildError):
        if (image := store.find(name)) and store.lock_of(image):
            return image if all(store.blob_path(x.digest).exists() for x in image.layers) else None
    return None


def _parent_from_store(store: Store, name: str, catalogued: Recipe | None) -> Recipe | None:
    if not (image := intact_image(store, name)):
        return None
    carried = embedded_files(store, image)
    if catalogued:
        # The catalogue gives the meaning, so that a fingerprint does not depend on the store.
        is_same = catalogued.fingerprint() == carried.lock.recipe_fingerprint
        return replace(catalogued, image=name, path=carried.recipe if is_same else catalogued.path)
    if not carried.recipe.exists():
        raise InputError(
            "no-recipe",
            f"The image {name} does not contain its recipe.",
            "Build it again from its recipe, or extend that recipe's file.",
        )
    return read_embedded_recipe(carried.recipe, carried.lock, name)
