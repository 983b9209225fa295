"""Tries a project's packages on the real solvers, and loosens the pins that `lock` would refuse."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from stackbuild.base.errors import InputError
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.project.model import Dependency, Notes
from stackbuild.project.packages import is_tied_to_build
from stackbuild.project.releases import list_releases, nearest_installable, newest_by
from stackbuild.resolve.pypi.solver import WheelSolver
from stackbuild.resolve.pypi.sources import Needs, Source
from stackbuild.resolve.pypi.uv import ConflictError, Problem, Solution
from stackbuild.resolve.solvers import Solvers
from stackbuild.resolve.toolchain import require_nvcc_for_source
from stackbuild.resolve.wheel_builder import BuildFailedError, WheelBuilder

_NEEDS_COMPILER = "its source does not build for this stack, so try it under `conda:`"


class Trial:
    def __init__(self, stack: Stack, solvers: Solvers, builder: WheelBuilder, notes: Notes) -> None:
        self._stack = stack
        self._solvers = solvers
        self._notes = notes
        recipe = Recipe("draft", solvers.work / "draft.yaml", stack.framework)
        self._solver = solvers.wheels(recipe, stack, builder, self._describe)
        # With no pip requirement, the framework comes from conda-forge.
        self._framework = stack.pip or (
            solvers.uv.pin_installed(stack.distribution, stack.version),
        )
        self._conda_specs: list[str] = []
        self._conda_names: set[str] = set()

    def run(
        self, pip: list[Dependency], conda: tuple[str, ...], constraints: list[Dependency]
    ) -> tuple[list[Dependency], tuple[str, ...], Solution]:
        """Returns the `pip:` and `conda:` entries that lock, and all the wheels that they need."""
        stack, indexes = self._stack, self._solvers.indexes
        is_conda_build = not stack.pip
        releases = list_releases(indexes, (dep.name for dep in pip))
        wheels, absent = [], []
        for dep in pip:
            files = indexes.files_of(dep.name)
            if files and all(file.is_private for file in files):
                wheels.append(dep)  # conda-forge's package of this name would be another one.
            elif is_conda_build and is_tied_to_build(dep):
                absent.append(dep)  # PyPI's is compiled against PyPI's build of the framework.
            elif found := nearest_installable(dep, releases[dep.name], stack.python, self._notes):
                wheels.append(found)
            else:
                absent.append(dep)
        wheels, solution = self._loosen(wheels)
        named = {dep.name for dep in wheels} | {stack.distribution}
        if binding := [c for c in constraints if c.name in solution and c.name not in named]:
            wheels, solution = self._loosen([*wheels, *binding])
        if is_conda_build or absent or conda:
            self._solve_conda(list(stack.conda))
            conda = tuple(self._from_conda([*absent, *map(Dependency, conda)]))
            wheels = self._cap_fragile([self._fit_to_conda(dep) for dep in wheels])
        return wheels, conda, solution

    def _loosen(self, deps: Sequence[Dependency]) -> tuple[list[Dependency], Solution]:
        """Returns requirements that solve, with as few pins loosened as possible."""
        current = {dep.name: dep for dep in deps}
        loosened: list[Dependency] = []
        while True:
            try:
                solution = self._solve(list(current.values()))
                break
            except ConflictError as conflict:
                involved = [dep for dep in current.values() if conflict.mentions(dep.name)]
                if not any(dep.versions for dep in involved):
                    self._notes.warnings.append(
                        f"The recipe will not lock as it is. {conflict.message}"
                    )
                    return list(deps), {}
            except BuildFailedError as failure:
                if failure.name not in current:
                    self._notes.warnings.append(f"{failure.name} does not build. {failure.hint}")
                    return list(deps), {}
                involved = [current[failure.name]]
                if not involved[0].versions:
                    self._notes.omit(current.pop(failure.name).name, _NEEDS_COMPILER)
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
                self._notes.change(dep, current[dep.name], "it cannot be installed beside the rest")
        return list(current.values()), solution

    def _solve(self, deps: Sequence[Dependency]) -> Solution:
        problem = Problem(
            python=self._stack.python,
            requirements=(*self._framework, *map(str, deps)),
            constraints=self._stack.known_breaks,
            excluded=self._stack.rivals,
            as_of=self._stack.as_of,
            own_as_of=dict.fromkeys(self._stack.undated),
        )
        try:
            return self._solver.solve(problem)[1]
        except (ConflictError, BuildFailedError):  # `lock` lets packages be newer where they must.
            return self._solver.solve(replace(problem, as_of=None))[1]

    def _describe(self, source: Source, needs: Needs, solver: WheelSolver) -> bytes:
        """Takes a package for one with no requirements, as reading them downloads the stack."""
        if needs.uses_cuda and self._stack.cuda:
            require_nvcc_for_source(self._stack, source.label)
        files = self._solvers.indexes.files_of(source.label)
        version = next(file.version for file in files if file.filename == source.origin.name)
        return f"Metadata-Version: 2.1\nName: {source.label}\nVersion: {version}\n".encode()

    def _cap_fragile(self, deps: list[Dependency]) -> list[Dependency]:
        """Caps packages such as numpy at their as-of versions, since conda ignores that date."""
        capped = {dep.name: dep for dep in deps}
        for name in sorted(self._conda_names.intersection(self._stack.fragile)):
            dep = capped.get(name, Dependency(name))
            newest = self._stack.as_of and newest_by(
                self._stack.as_of, self._solvers.indexes.files_of(name)
            )
            if newest and not dep.pin and newest in dep.versions:
                ceiling = f"<{newest.major}.{newest.minor + 1}"
                if self._add_to_conda(f"{name} {ceiling}"):
                    capped[name] = dep.with_versions(f"{dep.versions},{ceiling}")
        return list(capped.values())

    def _from_conda(self, deps: Sequence[Dependency]) -> list[str]:
        specs = []
        for dep in deps:
            pinned = [f"{dep.name}={dep.pin}"] if dep.pin else []
            if spec := self._add_to_conda(*pinned, dep.name):
                specs.append(spec)
                if dep.versions and spec not in pinned:
                    self._notes.changes.append(
                        f"{dep} became conda-forge's {spec}: no closer build fits."
                    )
            else:
                self._notes.omit(dep, "neither PyPI nor conda-forge has a build for this stack")
        return specs

    def _fit_to_conda(self, dep: Dependency) -> Dependency:
        """Drops the version limit if conda installs this package and cannot meet it."""
        if dep.versions and dep.name in self._conda_names:
            if self._add_to_conda(f"{dep.name} {dep.versions}"):
                return replace(dep, hashes=())  # They are those of PyPI's files.
            why = "conda-forge supplies it, and has no such build for this stack"
            return self._notes.change(dep, dep.with_versions(""), why)
        return dep

    def _add_to_conda(self, *choices: str) -> str | None:
        """Adds and returns the first of these specs that fits with those so far, if one does."""
        for spec in choices:
            with suppress(InputError):
                self._solve_conda([*self._conda_specs, spec])
                return spec
        return None

    def _solve_conda(self, specs: list[str]) -> None:
        files = self._solvers.conda.solve(specs, cuda=self._stack.cuda)
        self._conda_specs, self._conda_names = specs, {file.name for file in files}


def _looser_steps(dep: Dependency) -> list[Dependency]:
    series = (f"{dep.pin.major}.{dep.pin.minor}", dep.pin.major) if dep.pin else ()
    return [dep, *(dep.with_versions(f"=={prefix}.*") for prefix in series)]
