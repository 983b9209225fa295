"""Checks a lock against the `--hash` options of its recipe's requirements."""

from collections.abc import Collection, Iterator, Sequence

from stackbuild.base.errors import InputError
from stackbuild.model.lock import LockedFile
from stackbuild.model.recipe import PipRequirement, Recipe
from stackbuild.model.wheel_origin import SDIST, STAND_IN, WheelOrigin
from stackbuild.resolve.pypi.wheels import applies, parse_named


def allowed_hashes(recipe: Recipe, python: str) -> dict[str, frozenset[str]]:
    """Returns the sha256 hashes that each project's file may have, where the recipe says."""
    allowed: dict[str, frozenset[str]] = {}
    for entry in _hashed(recipe, python):
        if entry.name:
            allowed[entry.name] = allowed.get(entry.name, _digests(entry)) & _digests(entry)
    return allowed


def hash_mismatch(
    recipe: Recipe, python: str, wheels: Sequence[LockedFile], from_conda: Collection[str] = ()
) -> InputError | None:
    """Returns the error for the first requirement whose locked file has none of its hashes."""
    for entry in _hashed(recipe, python):
        named = [wheel for wheel in wheels if entry.name in (wheel.name, None)]
        if any(_digests(entry) & _digests_of(wheel) for wheel in named):
            continue
        if named and WheelOrigin.parse(named[0].origin).kind != STAND_IN:
            return wrong_hash_error(entry.name or entry.text)
        if named or entry in recipe.pip or entry.name in from_conda:
            return InputError(
                "hash-mismatch",
                f"{entry.name} has a --hash, but this stack does not take it from a package index:"
                " it comes with conda-forge's packages or with the framework.",
                f"Remove the hashes of {entry.name}. The lock hashes the file that is used.",
            )
    return None


def wrong_hash_error(name: str) -> InputError:
    return InputError(
        "hash-mismatch",
        f"No file of {name} that fits this stack has one of its --hash values.",
        "If the hashes were made for another Python or system, add those of the Linux files."
        " Otherwise the package is not the one that was hashed, and should not be trusted.",
    )


def _hashed(recipe: Recipe, python: str) -> Iterator[PipRequirement]:
    for entry in (*recipe.pip, *recipe.hashed_constraints):
        if entry.hashes and (not (named := parse_named(entry.text)) or applies(named, python)):
            yield entry


def _digests(entry: PipRequirement) -> frozenset[str]:
    return frozenset(value.removeprefix("sha256:") for value in entry.hashes)


def _digests_of(wheel: LockedFile) -> set[str]:
    """Returns the wheel's hash, and that of the sdist that it was built from."""
    origin = WheelOrigin.parse(wheel.origin)
    return {wheel.sha256, origin.sha256} if origin.kind == SDIST else {wheel.sha256}
