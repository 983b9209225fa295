"""Tries a project's packages on the real solvers, and loosens the pins that `lock` would refuse."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from stackbuild.base.errors import InputError
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.project.model import Dependency, Notes
from stackbuild.project.packages import is_tied_to_build
from stackbuild.project.releases import list_releases, nearest_installable, newest_by
from stackbuild.resolve.conda.solver import CondaSolver
from stackbuild.resolve.pypi.problem import ConflictError, Problem, Solution
from stackbuild.resolve.pypi.solver import WheelSolver
from stackbuild.resolve.solvers import Solvers
from stackbuild.resolve.wheel_builder import BuildFailedError, WheelBuilder

_NEEDS_COMPILER = "its source does not build as pure Python, so try it under `conda:`"


@dataclass(frozen=True)
class RecipePackages:
    pip: Sequence[Dependency]
    conda: Sequence[str]
    installed: Collection[str] = ()
    """Every wheel that `pip` brings in, once it has been tried."""


def try_packages(
    asked: RecipePackages,
    constraints: Sequence[Dependency],
    stack: Stack,
    solvers: Solvers,
    builder: WheelBuilder,
    notes: Notes,
) -> RecipePackages:
    """Returns the packages with the changes that they need in order to lock."""
    is_conda_build = not stack.pip
    releases = list_releases(solvers.indexes, (dep.name for dep in asked.pip))
    wheels, absent = [], []
    for dep in asked.pip:
        files = solvers.indexes.files_of(dep.name)
        if files and all(file.is_private for file in files):
            wheels.append(dep)  # conda-forge's package of this name would be another one.
        elif is_conda_build and is_tied_to_build(dep):
            absent.append(dep)  # PyPI's is compiled against PyPI's build of the framework.
        elif found := nearest_installable(dep, releases[dep.name], stack.python, notes):
            wheels.append(found)
        else:
            absent.append(dep)
    recipe = Recipe("draft", solvers.work / "draft.yaml", stack.framework)
    wheel_trial = _WheelTrial(stack, solvers.wheels(recipe, stack, builder))
    wheels, installed = wheel_trial.fit(wheels, constraints, notes)
    if not (is_conda_build or absent or asked.conda):
        return RecipePackages(wheels, (), installed)

    trial = _CondaTrial(stack, solvers.conda)
    conda = _from_conda([*absent, *map(Dependency, asked.conda)], trial, notes)
    wheels = [_fit_to_conda(dep, trial, notes) for dep in wheels]
    return RecipePackages(_cap_fragile(wheels, trial, stack, solvers), conda, installed)


def _cap_fragile(
    deps: list[Dependency], trial: "_CondaTrial", stack: Stack, solvers: Solvers
) -> list[Dependency]:
    """Caps packages such as numpy at their as-of versions, since conda ignores that date."""
    capped = {dep.name: dep for dep in deps}
    for name in sorted(trial.installed.intersection(stack.fragile)):
        dep = capped.get(name, Dependency(name))
        newest = stack.as_of and newest_by(stack.as_of, solvers.indexes.files_of(name))
        if newest and not dep.pin and newest in dep.versions:
            ceiling = f"<{newest.major}.{newest.minor + 1}"
            if trial.add_first(f"{name} {ceiling}"):
                capped[name] = dep.with_versions(f"{dep.versions},{ceiling}")
    return list(capped.values())


def _from_conda(deps: Sequence[Dependency], trial: "_CondaTrial", notes: Notes) -> list[str]:
    specs = []
    for dep in deps:
        pinned = [f"{dep.name}={dep.pin}"] if dep.pin else []
        if spec := trial.add_first(*pinned, dep.name):
            specs.append(spec)
            if dep.versions and spec not in pinned:
                notes.changes.append(f"{dep} became conda-forge's {spec}: no closer build fits.")
        else:
            notes.omit(dep, "neither PyPI nor conda-forge has a build for this stack")
    return specs


def _fit_to_conda(dep: Dependency, trial: "_CondaTrial", notes: Notes) -> Dependency:
    """Drops the version limit if conda installs this package and cannot meet it."""
    if dep.versions and dep.name in trial.installed:
        if trial.add_first(f"{dep.name} {dep.versions}"):
            return replace(dep, hashes=())  # They are those of PyPI's files.
        why = "conda-forge supplies it, and has no such build for this stack"
        return notes.change(dep, dep.with_versions(""), why)
    return dep


class _WheelTrial:
    def __init__(self, stack: Stack, solver: WheelSolver) -> None:
        self._stack = stack
        self._solver = solver
        # With no pip requirement, the framework comes from conda-forge.
        self._framework = stack.pip or (solver.uv.pin_installed(stack.distribution, stack.version),)

    def fit(
        self, deps: Sequence[Dependency], constraints: Sequence[Dependency], notes: Notes
    ) -> tuple[list[Dependency], Solution]:
        """Returns requirements that solve, including the constraints on what gets installed."""
        fitted, solution = self._loosen(deps, notes)
        named = {dep.name for dep in fitted} | {self._stack.distribution}
        binding = [c for c in constraints if c.name in solution and c.name not in named]
        return self._loosen([*fitted, *binding], notes) if binding else (fitted, solution)

    def _loosen(
        self, deps: Sequence[Dependency], notes: Notes
    ) -> tuple[list[Dependency], Solution]:
        current = {dep.name: dep for dep in deps}
        loosened: list[Dependency] = []
        while True:
            try:
                solution = self._solve(list(current.values()))
                break
            except ConflictError as conflict:
                involved = [dep for dep in current.values() if conflict.mentions(dep.name)]
                if not any(dep.versions for dep in involved):
                    notes.warnings.append(f"The recipe will not lock as it is. {conflict.message}")
                    return list(deps), {}
            except BuildFailedError as failure:
                if failure.name not in current:
                    notes.warnings.append(f"{failure.name} needs a compiler. {failure.hint}")
                    return list(deps), {}
                involved = [current[failure.name]]
                if not involved[0].versions:
                    notes.omit(current.pop(failure.name).name, _NEEDS_COMPILER)
                    continue
            for dep in involved:
                if dep.versions:
                    loosened.append(dep)
                    current[dep.name] = dep.with_versions("")

        # Most of these pins were not at fault, so restore them, the fragile packages last.
        for dep in sorted(loosened, key=lambda dep: dep.name in self._stack.fragile):
            for nearer in _looser_steps(dep) if dep.name in current else ():
                with suppress(ConflictError, BuildFailedError):
                    solution = self._solve(list((current | {dep.name: nearer}).values()))
                    current[dep.name] = nearer
                    break
        for dep in loosened:
            if dep.name in current:
                notes.change(dep, current[dep.name], "it cannot be installed beside the rest")
        return list(current.values()), solution

    def _solve(self, deps: Sequence[Dependency]) -> Solution:
        problem = Problem(
            python=self._stack.python,
            requirements=(*self._framework, *map(str, deps)),
            constraints=self._stack.known_breaks,
            excluded=self._stack.rivals,
            as_of=self._stack.as_of,
        )
        try:
            return self._solver.solve(problem)[1]
        except (ConflictError, BuildFailedError):  # `lock` lets packages be newer where they must.
            return self._solver.solve(replace(problem, as_of=None))[1]


def _looser_steps(dep: Dependency) -> list[Dependency]:
    if not (pin := dep.pin):
        return [dep]
    return [
        dep,
        dep.with_versions(f"=={pin.major}.{pin.minor}.*"),
        dep.with_versions(f"=={pin.major}.*"),
    ]


class _CondaTrial:
    """A set of conda specs that solve together, starting with the stack's own."""

    def __init__(self, stack: Stack, solver: CondaSolver) -> None:
        self._stack = stack
        self._solver = solver
        self._specs = list(stack.conda)
        self.installed = self._names(self._specs)

    def add_first(self, *choices: str) -> str | None:
        """Adds and returns the first of these specs that fits, if one does."""
        for spec in choices:
            try:
                self.installed = self._names([*self._specs, spec])
            except InputError:
                continue
            self._specs.append(spec)
            return spec
        return None

    def _names(self, specs: list[str]) -> set[str]:
        files = self._solver.solve(specs, cuda=self._stack.cuda)
        return {file.name for file in files}
