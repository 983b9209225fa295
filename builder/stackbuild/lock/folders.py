"""Copies a local project folder, so that a wheel can be built from it."""

import shutil
from pathlib import Path

from stackbuild.recipe.model import Recipe

_LITTER = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", "node_modules")


def copy_project(project: Path, copy: Path, recipe: Recipe, work: Path) -> str:
    """Copies the project's source files, and returns the `origin` for the wheel built from them.

    Building needs a copy, as it leaves files behind and picks up those of earlier builds.
    """
    ours = (work.resolve(), recipe.wheels_folder.resolve())

    def is_unwanted(path: Path) -> bool:
        is_leftover = path.parent == project and path.name in ("build", "dist")
        is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
        return path.name in _LITTER or is_leftover or is_environment or path.resolve() in ours

    def unwanted(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_unwanted(Path(folder, name))]

    shutil.copytree(project, copy, ignore=unwanted, ignore_dangling_symlinks=True)
    return "folder"
