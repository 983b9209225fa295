"""From a recipe to its lock. Conda is solved first, and the wheels are fitted around it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from packaging.version import Version

from stackbuild.compat.stack import Stack
from stackbuild.errors import StackbuildError
from stackbuild.holds import temporary_folder
from stackbuild.lock.conda import CondaSolver
from stackbuild.lock.conda_python import ReadInstalled
from stackbuild.lock.constraints import pip_constraints
from stackbuild.lock.debian import DebianFiles, resolve_debian
from stackbuild.lock.index_files import IndexFiles
from stackbuild.lock.indexes import Indexes
from stackbuild.lock.model import Lock
from stackbuild.lock.next_mirror import Answer, on_any_mirror
from stackbuild.lock.pypi import WheelSolver
from stackbuild.lock.repodata import open_repodata
from stackbuild.lock.requirements import prepare, projects_of
from stackbuild.lock.settled import settled_debian
from stackbuild.lock.together import CondaChoice, CondaSide, solve_together
from stackbuild.lock.uv import Uv
from stackbuild.lock.wheelhouse import Wheelhouse
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.progress import Reporter
from stackbuild.recipe.model import PipRequirement, Recipe
from stackbuild.settings import Settings


def resolve(
    recipe: Recipe,
    stack: Stack,
    settings: Settings,
    reporter: Reporter,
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
    indexes = Indexes(client, mirrors, stack.index, reporter)
    earlier = keep[0] if keep and not refresh else None
    debian = earlier and settled_debian(recipe, earlier, security=security)
    debian = debian or resolve_debian(
        recipe.apt, security=security, client=client, mirrors=mirrors, reporter=reporter
    )
    with (
        ExitStack() as lists,
        temporary_folder() as folder,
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

        def solve(on: Indexes) -> Answer[tuple[CondaChoice, Wheelhouse]]:
            work = Path(mkdtemp(dir=folder))
            pip = _wheel_solver(recipe, stack, keep, client, on, downloads, work, reporter)
            chosen, wheels = solve_together(side, pip, on)
            return (chosen, pip.wheelhouse), wheels

        named = projects_of(_requirements(recipe, stack))
        (chosen, wheelhouse), wheels = on_any_mirror(solve, indexes, named, reporter)
        try:
            wheelhouse.publish(wheels)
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


def _requirements(recipe: Recipe, stack: Stack) -> list[PipRequirement]:
    return [*map(PipRequirement, stack.pip), *recipe.pip]


def _wheel_solver(
    recipe: Recipe,
    stack: Stack,
    keep: Sequence[Lock],
    client: Client,
    indexes: Indexes,
    downloads: Downloads,
    work: Path,
    reporter: Reporter,
) -> WheelSolver:
    uv = Uv(indexes, client.settings.cache, work)
    wheelhouse = Wheelhouse(recipe, stack.python, keep, uv, indexes, work, reporter)
    # Moving a recipe's period is a request for that period's versions.
    period = stack.as_of.isoformat() if stack.as_of else None
    binding = [lock for lock in keep if lock.name != recipe.name or lock.as_of == period]
    return WheelSolver(
        stack=stack,
        wanted=prepare(_requirements(recipe, stack), stack.python, wheelhouse),
        constraints=(*stack.known_breaks, *sorted(recipe.pip_constraints)),
        preferred={file.name: file.version for lock in binding[::-1] for file in lock.wheels},
        uv=uv,
        files=IndexFiles(stack.python, keep, indexes, downloads, wheelhouse, work),
        wheelhouse=wheelhouse,
        work=work,
        reporter=reporter,
    )


def _snapshot(debian: DebianFiles, keep: Sequence[Lock]) -> str:
    """An earlier moment that held the same files spares the lock a change."""
    same = (lock for lock in keep if (lock.base, lock.debian) == (debian.base, debian.extra))
    return next((lock.debian_snapshot for lock in same), debian.snapshot)
