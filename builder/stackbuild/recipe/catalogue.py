"""Finds the recipes that ship with stackbuild, and the file that a STACK argument refers to."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.files import bundled_folder, is_file


def catalogue() -> dict[str, Path]:
    """Returns the catalogue's files by name, with 2.7 sorted before 2.10."""
    paths = sorted(bundled_folder("recipes").glob("*.yaml"), key=lambda path: _natural(path.stem))
    return {path.stem: path for path in paths}


def locate(stack: str, folder: Path) -> Path | None:
    """Returns the file of that name in `folder`, or else the catalogue's recipe of that name."""
    path = folder / stack
    return path if is_file(path) else catalogue().get(stack.lower())


def unknown_stack_error(stack: str, images: Iterable[str] = ()) -> InputError:
    files = [name for name in (f"{stack}.yaml", f"{stack}.yml") if is_file(name)]
    names = sorted({*catalogue(), *images})
    nearest = files or difflib.get_close_matches(stack.lower(), names, n=1)
    guess = f"Did you mean {nearest[0]}? " if nearest else ""
    return InputError(
        "unknown-stack",
        f"`{stack}` is neither a recipe's file nor the name of a stack.",
        f"{guess}`stackbuild list` shows the catalogue, and `stackbuild images` what is built.",
    )


def _natural(name: str) -> list[str]:
    return [part.zfill(8) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
