"""The catalogue's entry for a build, if it has one."""

from dataclasses import dataclass
from datetime import date
from functools import cache

from stackbuild.base.versions import minor
from stackbuild.compat.options import Option
from stackbuild.compat.selection import select
from stackbuild.model.recipe import Recipe
from stackbuild.recipe.listing import rows


@dataclass(frozen=True)
class Entry:
    name: str
    python: str


def entry_for(option: Option, cudnn: str | None) -> Entry | None:
    for recipe in recipes_in_brief():
        # Entries are named after their series, which spares selecting for the others.
        if minor(option.release.version) not in recipe.name.split("-"):
            continue
        own = select(recipe)
        if (own.option, own.cudnn) == (option, cudnn):
            return Entry(recipe.name, own.python)
    return None


@cache
def recipes_in_brief() -> list[Recipe]:
    """The catalogue's recipes, with only the keys that select a build."""
    recipes = []
    for path, row in rows().items():
        as_of = (day := row["asks"].get("as_of")) and date.fromisoformat(day)
        recipes.append(Recipe(row["name"], path, **row["asks"] | {"as_of": as_of}))
    return recipes
