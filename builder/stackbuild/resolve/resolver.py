"""Locks a recipe: chooses Debian's packages, then conda's, then the wheels that fit those."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.alternatives import other_sources_hint
from stackbuild.compat.plan import plan
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import read_lock, write_lock
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.net.client import Client
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.recipe.variables import check_before_locking
from stackbuild.resolve.conda.chooser import CondaChooser
from stackbuild.resolve.conda.distributions import ReadInstalled
from stackbuild.resolve.conflicts import solve_together
from stackbuild.resolve.debian.solver import DebianFiles, reusable_debian
from stackbuild.resolve.newer import release_look_up
from stackbuild.resolve.pypi.chooser import WheelChooser
from stackbuild.resolve.pypi.folders import with_code_hashes
from stackbuild.resolve.pypi.hashes import hash_mismatch
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.solvers import Solvers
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
    stack = plan(recipe, release_look_up(settings, reporter))
    keep = list(_earlier_locks(recipe.parent if upgrade else recipe))
    started = time.time()
    client, earlier = Client(settings, reporter), keep[0] if keep and not refresh else None
    with reporter.stage("lock"), Solvers(client, stack.index, keep, security) as solvers:
        lock = resolve(recipe, stack, solvers, builder, earlier, installed)
    lock = with_code_hashes(lock, recipe, started)
    write_lock(recipe.lock_path, lock)
    return lock


def _earlier_locks(recipe: Recipe | None) -> Iterator[Lock]:
    while recipe:
        # The lock may still be NAME.lock.json, from before a second recipe took that name.
        paths = (recipe.lock_path, replace(recipe, lock_stem=None).lock_path)
        if path := next(filter(Path.exists, paths), None):
            yield read_lock(path)
        recipe = recipe.parent


def resolve(
    recipe: Recipe,
    stack: Stack,
    solvers: Solvers,
    builder: WheelBuilder,
    earlier: Lock | None = None,
    installed: ReadInstalled | None = None,
) -> Lock:
    """Returns the stack's lock, and fills the recipe's wheels folder.

    The parts of an `earlier` lock that the recipe's changes cannot affect are reused as they are.
    """
    _require_index(solvers.indexes, recipe, stack)
    cache = solvers.client.settings.cache
    reused = earlier and reusable_debian(recipe, earlier, cache, security=solvers.security)
    debian = reused or solvers.debian(recipe.apt)
    sandbox = earlier.sandbox if earlier else solvers.conda.sandbox()
    installer = earlier.micromamba if earlier else solvers.conda.installer()

    solver = solvers.wheels(recipe, stack, builder, debian)
    chosen, wheels = solve_together(
        CondaChooser(solvers, recipe, stack, installed, earlier),
        WheelChooser(recipe, stack, solvers.keep, solver),
    )
    if mismatch := hash_mismatch(recipe, stack.python, wheels, chosen.distributions):
        raise mismatch
    solver.wheelhouse.publish(wheels)

    versions = {name: found.version for name, found in chosen.distributions.items()}
    versions |= {wheel.name: Version(wheel.version) for wheel in wheels}
    return Lock(
        name=recipe.name,
        recipe_fingerprint=recipe.fingerprint(),
        framework=stack.framework,
        distribution=stack.distribution,
        version=str(versions[stack.distribution]),
        python=stack.python,
        cuda=stack.cuda,
        cudnn=stack.cudnn,
        as_of=stack.as_of.isoformat() if stack.as_of else None,
        libraries=stack.libraries,
        constraints=_pip_constraints(stack, versions),
        debian_snapshot=_snapshot(debian, solvers.keep),
        base=debian.base,
        debian=debian.extra,
        conda=chosen.files,
        wheels=wheels,
        sandbox=sandbox,
        micromamba=installer,
        apt=tuple(sorted(recipe.apt)),
        env=dict(recipe.env),
        run=recipe.run,
    )


def _require_index(indexes: Indexes, recipe: Recipe, stack: Stack) -> None:
    """Fails early if the stack's index is unreachable, before the long package lists are read."""
    try:
        if stack.index:
            indexes.files_of(stack.distribution)
    except StackbuildError as error:
        if error.code == "index-unreachable":
            error.hint = other_sources_hint(recipe, stack, catalogue_recipes())
        raise


def _snapshot(debian: DebianFiles, keep: Sequence[Lock]) -> str:
    """Returns an earlier lock's snapshot if it has the same files, to keep the lock unchanged."""
    same = (lock for lock in keep if (lock.base, lock.debian) == (debian.base, debian.extra))
    return next((lock.debian_snapshot for lock in same), debian.snapshot)


def _pip_constraints(stack: Stack, installed: Mapping[str, Version]) -> tuple[str, ...]:
    """Returns the constraints that keep a later `pip install` from breaking the framework."""
    constraints = set(stack.known_breaks)
    # An installed rival is a stand-in wheel, whose version no index has.
    exact = (stack.distribution, *stack.pinned, *stack.rivals)
    for name, version in installed.items():
        if any(fnmatchcase(name, pattern) for pattern in exact):
            constraints.add(f"{name}=={version}")
        elif name in stack.fragile:
            constraints.add(f"{name}=={version.major}.{version.minor}.*")
    constraints.update(f"{rival}<0" for rival in stack.rivals if rival not in installed)
    return tuple(sorted(constraints))
