"""The catalogue's entry for a build, if it has one."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stackbuild.compat.options import Option
from stackbuild.compat.selection import select
from stackbuild.compat.versions import minor
from stackbuild.recipe.catalogue import catalogue
from stackbuild.recipe.model import Recipe


@dataclass(frozen=True)
class Entry:
    name: str
    python: str


def entry_for(option: Option, cudnn: str | None) -> Entry | None:
    for recipe in _recipes_of(minor(option.release.version)):
        own = select(recipe)
        if (own.option, own.cudnn) == (option, cudnn):
            return Entry(recipe.name, own.python)
    return None


@cache
def _recipes_of(series: str) -> list[Recipe]:
    """Entries are named after their series, which spares reading the others."""
    if not (paths := [path for path in _paths() if series in path.stem.split("-")]):
        return []
    from stackbuild.recipe.read import read_recipe  # YAML takes a fifth of an answer's time.

    return list(map(read_recipe, paths))


@cache
def _paths() -> list[Path]:
    return list(catalogue().values())
