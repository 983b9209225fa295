"""Keep a recipe's lock in step with it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from stackbuild.errors import StackbuildError
from stackbuild.files import can_write_in
from stackbuild.lock.file import read_fingerprint, read_lock, write_lock
from stackbuild.lock.model import Lock
from stackbuild.progress import Reporter
from stackbuild.recipe.model import Recipe
from stackbuild.settings import Settings

if TYPE_CHECKING:
    from stackbuild.lock.conda_python import ReadInstalled


def is_locked(recipe: Recipe) -> bool:
    """Whether a lock is beside the recipe, and the recipe has not changed since."""
    path = recipe.lock_path
    return path.exists() and read_fingerprint(path) == recipe.fingerprint()


def matching_lock(recipe: Recipe) -> Lock | None:
    return read_lock(recipe.lock_path) if is_locked(recipe) else None


def with_writable_lock(recipe: Recipe, settings: Settings, *, anew: bool = False) -> Recipe:
    """A recipe in a read-only folder, as an installed catalogue may be, is locked in the store."""
    moved = replace(recipe, path=settings.home / "locks" / recipe.path.name)
    would_move = anew or is_locked(moved) or not is_locked(recipe)
    return moved if would_move and not can_write_in(recipe.path.parent) else recipe


def lock_if_needed(
    recipe: Recipe, settings: Settings, reporter: Reporter, installed: "ReadInstalled | None" = None
) -> Lock:
    if lock := matching_lock(recipe):
        return lock
    is_stale = recipe.lock_path.exists()
    state = "no longer matches" if is_stale else "does not exist yet for"
    problem = f"{recipe.lock_path.name} {state} {recipe.path.name}."
    if settings.offline:
        hint = f"Locking needs the network: run `stackbuild lock {recipe.path}` while online."
        raise StackbuildError("lock-stale" if is_stale else "not-locked", problem, hint)
    if is_stale:
        reporter.warn(f"{problem} Locking again, with its versions kept where they can be.")
    return relock(recipe, settings, reporter, installed=installed, refresh=False)


def relock(
    recipe: Recipe,
    settings: Settings,
    reporter: Reporter,
    *,
    security: bool = True,
    upgrade: bool = False,
    refresh: bool = True,
    installed: "ReadInstalled | None" = None,
) -> Lock:
    # Imported here, since the solvers are slow to load and most commands have a lock already.
    from stackbuild.compat.plan import plan
    from stackbuild.lock.newer import looking_up
    from stackbuild.lock.resolve import resolve

    stack = plan(recipe, looking_up(settings, reporter))
    keep = list(_earlier_locks(recipe.parent if upgrade else recipe))
    with reporter.stage("lock"):
        lock = resolve(
            recipe,
            stack,
            settings,
            reporter,
            keep=keep,
            security=security,
            refresh=refresh,
            installed=installed,
        )
    write_lock(recipe.lock_path, lock)
    return lock


def _earlier_locks(recipe: Recipe | None) -> Iterator[Lock]:
    while recipe:
        if recipe.lock_path.exists():
            yield read_lock(recipe.lock_path)
        recipe = recipe.parent
