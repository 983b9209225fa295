"""The parts of an earlier lock that a recipe's change cannot have touched.

They are taken as they are, which spares the package lists of Debian and conda-forge.
"""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stackbuild.base.files import bundled_folder, write_atomically
from stackbuild.base.folders import CacheFolders
from stackbuild.compat.plan import plan
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.lock_json import read_lock
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.debian.solver import BASE, DebianFiles, has_security_updates

_FORMAT = 1


@dataclass(frozen=True)
class CondaRequest:
    specs: tuple[str, ...]
    cuda: str | None

    @classmethod
    def of(cls, recipe: Recipe, stack: Stack) -> "CondaRequest":
        return cls((*stack.conda, *sorted(recipe.conda)), stack.cuda)


@dataclass(frozen=True)
class CondaAnswer:
    files: tuple[LockedFile, ...]
    for_python: tuple[LockedFile, ...]
    """Those that may hold a Python distribution."""


def settled_debian(
    recipe: Recipe, earlier: Lock, cache: Path, *, security: bool
) -> DebianFiles | None:
    """Returns the earlier lock's Debian files, unless `apt:` changed or they lack the updates."""
    files = DebianFiles(earlier.base, earlier.debian, earlier.debian_snapshot)
    has_base = {file.name for file in earlier.base}.issuperset(BASE)
    is_same = earlier.apt == tuple(sorted(recipe.apt)) and has_base
    return files if is_same and has_security_updates(files, cache) == security else None


def reusable_conda(
    recipe: Recipe, request: CondaRequest, earlier: Lock, cache: Path
) -> CondaAnswer | None:
    """A lock does not say what conda was asked. A note in the cache does, or the catalogue."""
    files = earlier.conda
    with suppress(OSError, TypeError, ValueError):
        names = json.loads(_note(request, files, cache).read_bytes())
        return CondaAnswer(files, tuple(file for file in files if file.name in names))
    if any(_catalogue_answers(parent.name, request, files) for parent in recipe.ancestors()):
        return CondaAnswer(files, tuple(filter(is_built_for_python, files)))
    return None


def remember(request: CondaRequest, answer: CondaAnswer, cache: Path) -> None:
    names = [file.name for file in answer.for_python]
    write_atomically(_note(request, answer.files, cache), json.dumps(names).encode())


def is_built_for_python(file: LockedFile) -> bool:
    """By conda-forge's custom for build names. It is relied on for the catalogue's locks alone."""
    return file.name != "python" and "py" in file.filename.rpartition("-")[2]


def _catalogue_answers(name: str, request: CondaRequest, files: tuple[LockedFile, ...]) -> bool:
    if not (path := bundled_folder("recipes") / f"{name}.yaml").is_file():
        return False
    recipe = read_recipe(path)
    if not recipe.lock_path.is_file() or read_lock(recipe.lock_path).conda != files:
        return False
    return CondaRequest.of(recipe, plan(recipe)) == request


def _note(request: CondaRequest, files: Sequence[LockedFile], cache: Path) -> Path:
    key = json.dumps([_FORMAT, request.specs, request.cuda, [file.sha256 for file in files]])
    return CacheFolders(cache).conda_solved / hashlib.sha256(key.encode()).hexdigest()
