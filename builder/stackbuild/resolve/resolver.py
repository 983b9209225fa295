"""Locks a recipe again, starting from the versions in its earlier lock and its parents'."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path

from packaging.version import Version

from stackbuild.base.errors import StackbuildError
from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.alternatives import other_sources_hint
from stackbuild.compat.plan import plan
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import read_lock, write_lock
from stackbuild.model.recipe import PipRequirement, Recipe
from stackbuild.model.stack import Stack
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.recipe.variables import check_before_locking
from stackbuild.resolve.conda.chooser import settled_debian
from stackbuild.resolve.conda.distributions import ReadInstalled
from stackbuild.resolve.conda.repodata import open_repodata
from stackbuild.resolve.conda.solver import CondaSolver
from stackbuild.resolve.conflicts import CondaSide, solve_together
from stackbuild.resolve.debian.solver import DebianFiles, resolve_debian
from stackbuild.resolve.newer import release_look_up
from stackbuild.resolve.pypi.folders import with_code_hashes
from stackbuild.resolve.pypi.hashes import allowed_hashes, hash_mismatch
from stackbuild.resolve.pypi.index_files import IndexFiles
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.pypi.solver import Solver, prepare
from stackbuild.resolve.pypi.stack_wheels import WheelSolver
from stackbuild.resolve.pypi.uv import open_uv
from stackbuild.resolve.solvers import build_systems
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


def resolve(
    recipe: Recipe,
    stack: Stack,
    settings: Settings,
    reporter: Reporter,
    builder: WheelBuilder,
    *,
    keep: Sequence[Lock] = (),
    security: bool = True,
    refresh: bool = True,
    installed: ReadInstalled | None = None,
) -> Lock:
    """Also fills the recipe's wheels folder. Where `keep` locks disagree, the first one wins.

    Without `refresh`, what cannot have changed since that lock is not looked up again.
    """
    client, mirrors = Client(settings, reporter), load_mirrors()
    downloads = Downloads(settings, mirrors, reporter, index=stack.index)
    indexes = Indexes(client, mirrors, stack.index)
    _try_index(indexes, recipe, stack)
    earlier = keep[0] if keep and not refresh else None
    lock_debian = partial(
        resolve_debian, security=security, client=client, mirrors=mirrors, reporter=reporter
    )
    settled = earlier and settled_debian(recipe, earlier, settings.cache, security=security)
    debian = settled or lock_debian(recipe.apt)

    with (
        ExitStack() as lists,
        temporary_folder() as work,
        open_uv(indexes, IndexFiles(client, downloads, reporter, keep), work) as uv,
    ):

        @cache
        def conda() -> CondaSolver:
            return CondaSolver(lists.enter_context(open_repodata(client, mirrors, reporter)))

        if earlier:
            sandbox, installer = earlier.sandbox, earlier.micromamba
        else:
            sandbox = conda().tool("bubblewrap", [file for lock in keep for file in lock.sandbox])
            installer = conda().installer([lock.micromamba for lock in keep])
        side = CondaSide(conda, recipe, stack, keep, downloads, settings.cache, installed, earlier)
        system = build_systems(
            stack.python, lambda names: lock_debian(names) if names else debian, conda, keep
        )
        solver = Solver(recipe, stack, uv, builder, system, work, reporter, keep)
        chosen, wheels = solve_together(
            side, _wheel_solver(recipe, stack, keep, solver, work, reporter)
        )
        if mismatch := hash_mismatch(recipe, stack.python, wheels, chosen.distributions):
            raise mismatch
        try:
            solver.wheelhouse.publish(wheels)
        except OSError as error:
            raise StackbuildError(
                "unwritable",
                f"Cannot write to {recipe.wheels_folder}: {error.strerror}.",
                "Copy the recipe to a folder of your own, and lock it there.",
            ) from None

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
        constraints=pip_constraints(stack, versions),
        debian_snapshot=_snapshot(debian, keep),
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


def _try_index(indexes: Indexes, recipe: Recipe, stack: Stack) -> None:
    """Fails at once if the stack's index is dead, before the long package lists are read."""
    try:
        if stack.index:
            indexes.files_of(stack.distribution)
    except StackbuildError as error:
        if error.code == "index-unreachable":
            error.hint = other_sources_hint(recipe, stack, catalogue_recipes())
        raise


def _wheel_solver(
    recipe: Recipe,
    stack: Stack,
    keep: Sequence[Lock],
    solver: Solver,
    work: Path,
    reporter: Reporter,
) -> WheelSolver:
    requirements = [*map(PipRequirement, stack.pip), *recipe.pip]
    # Moving a recipe's period is a request for that period's versions.
    period = stack.as_of.isoformat() if stack.as_of else None
    binding = [lock for lock in keep if lock.name != recipe.name or lock.as_of == period]
    return WheelSolver(
        stack=stack,
        wanted=prepare(requirements, stack.python, solver.wheelhouse),
        constraints=(*stack.known_breaks, *sorted(recipe.pip_constraints)),
        preferred={file.name: file.version for lock in binding[::-1] for file in lock.wheels},
        hashes=allowed_hashes(recipe, stack.python),
        solver=solver,
        work=work,
        reporter=reporter,
    )


def _snapshot(debian: DebianFiles, keep: Sequence[Lock]) -> str:
    """An earlier moment that held the same files spares the lock a change."""
    same = (lock for lock in keep if (lock.base, lock.debian) == (debian.base, debian.extra))
    return next((lock.debian_snapshot for lock in same), debian.snapshot)


def pip_constraints(stack: Stack, installed: Mapping[str, Version]) -> tuple[str, ...]:
    constraints = set(stack.known_breaks)
    # A rival that is installed is our stand-in, whose version no index has.
    exact = (stack.distribution, *stack.pinned, *stack.rivals)
    for name, version in installed.items():
        if any(fnmatchcase(name, pattern) for pattern in exact):
            constraints.add(f"{name}=={version}")
        elif name in stack.fragile:
            constraints.add(f"{name}=={version.major}.{version.minor}.*")
    constraints.update(f"{rival}<0" for rival in stack.rivals if rival not in installed)
    return tuple(sorted(constraints))
