"""Locks a recipe again, starting from the versions in its earlier lock and its parents'."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.plan import plan
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import read_lock, write_lock
from stackbuild.model.recipe import Recipe
from stackbuild.recipe.variables import check_before_locking
from stackbuild.resolve.conda.distributions import ReadInstalled
from stackbuild.resolve.pypi.folders import with_code_hashes
from stackbuild.resolve.pypi.newer import looking_up
from stackbuild.resolve.resolver import resolve
from stackbuild.resolve.wheel_builder import WheelBuilder


def relock(
    recipe: Recipe,
    settings: Settings,
    reporter: Reporter,
    builder: WheelBuilder,
    *,
    security: bool = True,
    upgrade: bool = False,
    refresh: bool = True,
    installed: ReadInstalled | None = None,
) -> Lock:
    """Locks the recipe and writes the lock, keeping earlier versions unless `upgrade` is set."""
    check_before_locking(recipe)
    stack = plan(recipe, looking_up(settings, reporter))
    keep = list(_earlier_locks(recipe.parent if upgrade else recipe))
    started = time.time()
    with reporter.stage("lock"):
        lock = resolve(
            recipe,
            stack,
            settings,
            reporter,
            builder,
            keep=keep,
            security=security,
            refresh=refresh,
            installed=installed,
        )
    lock = with_code_hashes(lock, recipe, started)
    write_lock(recipe.lock_path, lock)
    return lock


def _earlier_locks(recipe: Recipe | None) -> Iterator[Lock]:
    while recipe:
        # Until a namesake came into its folder, the recipe's lock was NAME.lock.json.
        places = (recipe.lock_path, replace(recipe, lock_stem=None).lock_path)
        if path := next(filter(Path.exists, places), None):
            yield read_lock(path)
        recipe = recipe.parent
