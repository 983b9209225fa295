"""Finds wheels that were compiled before, beside earlier locks or in the cache.

A wheel's `inputs` are two half-length hashes: of its source, and of how it was compiled. The first
alone finds a wheel whose metadata still holds.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

from stackbuild.base.files import delete, ensure_folder, sha256_of
from stackbuild.base.folders import CacheFolders
from stackbuild.model.lock import Lock
from stackbuild.model.recipe import Recipe
from stackbuild.model.wheel_origin import FOLDER
from stackbuild.resolve.pypi.folders import code_origin
from stackbuild.resolve.pypi.sources import Source


def half_hash(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def source_identity(source: Source, wheel: Path | None = None) -> str:
    """Returns what identifies the source. Only a wheel shows which of a folder's files count."""
    return str(code_origin(source.path, wheel) if source.origin.kind == FOLDER else source.origin)


class CompiledWheels:
    def __init__(self, recipe: Recipe, keep: Sequence[Lock], cache: Path) -> None:
        self._folders = [each.wheels_folder for each in (recipe, *recipe.ancestors())]
        self._keep = keep
        self._cache = CacheFolders(cache).compiled

    def find(self, source: Source, inputs: str) -> Path | None:
        """Returns an intact wheel of this source, whose inputs start with `inputs`."""
        for wheel, seal in self._candidates(inputs):
            with suppress(OSError, BadZipFile):
                if seal == half_hash(source_identity(source, wheel), sha256_of(wheel)):
                    return wheel
        return None

    def add(self, source: Source, inputs: str, wheel: Path) -> None:
        folder = self._cache / inputs / half_hash(source_identity(source, wheel), sha256_of(wheel))
        delete(folder)  # If it exists, it is damaged.

        def fill(new: Path) -> None:
            shutil.copyfile(wheel, new / wheel.name)

        ensure_folder(folder, fill)

    def _candidates(self, inputs: str) -> Iterator[tuple[Path, str]]:
        """Yields wheels, each with a hash of the source and the content that it should have."""
        for lock in self._keep:
            names = [each.name for each in lock.extensions if each.inputs.startswith(inputs)]
            for file in (wheel for wheel in lock.wheels if wheel.name in names):
                seal = half_hash(file.origin, file.sha256)
                yield from ((folder / file.filename, seal) for folder in self._folders)
        yield from ((x, x.parent.name) for x in sorted(self._cache.glob(f"{inputs}*/*/*.whl")))
