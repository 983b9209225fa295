"""Fit a project's packages to a stack and to what the sources really have."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.project.model import Need, Notes
from stackbuild.project.packages import is_tied_to_build
from stackbuild.project.releases import Files, list_releases, newest_by, obtainable
from stackbuild.resolve.conda.repodata import open_repodata
from stackbuild.resolve.conda.solver import CondaSolver
from stackbuild.resolve.debian.solver import resolve_debian
from stackbuild.resolve.pypi.index_files import IndexFiles
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.pypi.problem import ConflictError, Problem, Solution
from stackbuild.resolve.pypi.solver import Solver
from stackbuild.resolve.pypi.uv import open_uv
from stackbuild.resolve.pypi.wheel_files import write_empty_wheel
from stackbuild.resolve.solvers import build_systems
from stackbuild.resolve.wheel_builder import BuildFailedError, WheelBuilder

_NEEDS_COMPILER = "its source does not build as pure Python, so try it under `conda:`"


@dataclass(frozen=True)
class Packages:
    pip: Sequence[Need]
    conda: Sequence[str]
    constraints: Sequence[Need] = ()
    installed: Collection[str] = ()
    """Every wheel that `pip` brings in, once it has been tried."""


class Sources:
    """The wheel indexes and conda-forge. Nothing is asked before it is needed, or twice."""

    def __init__(self, client: Client, reporter: Reporter, builder: WheelBuilder) -> None:
        self._builder = builder
        self._client = client
        self._reporter = reporter
        self._releases: dict[str | None, dict[str, Files]] = {}
        self._greeted: dict[str | None, Indexes] = {}

    def releases(self, needs: Sequence[Need], extra: str | None = None) -> dict[str, Files]:
        listed = self._releases.setdefault(extra, {})
        if unlisted := {need.name for need in needs} - listed.keys():
            listed |= list_releases(self._indexes(extra), unlisted)
        return listed

    def _indexes(self, extra: str | None) -> Indexes:
        if extra not in self._greeted:
            self._greeted[extra] = Indexes(self._client, load_mirrors(), extra)
        return self._greeted[extra]

    def fit(self, asked: Packages, stack: Stack, notes: Notes) -> Packages:
        is_conda_build = not stack.pip
        releases = self.releases(asked.pip, stack.index)
        wheels, absent = [], []
        for need in asked.pip:
            files = self._indexes(stack.index).files_of(need.name)
            if files and all(file.is_private for file in files):
                wheels.append(need)  # conda-forge's package of this name would be another one.
            # PyPI's are compiled against PyPI's build of the framework.
            elif is_conda_build and is_tied_to_build(need):
                absent.append(need)
            elif found := obtainable(need, releases[need.name], stack.python, notes):
                wheels.append(found)
            else:
                absent.append(need)
        wheels, installed = self._settled(wheels, asked.constraints, stack, notes)
        if not (is_conda_build or absent or asked.conda):
            return Packages(wheels, (), installed=installed)

        with open_repodata(self._client, load_mirrors(), self._reporter) as repodata:
            trial = CondaTrial(stack, CondaSolver(repodata))
            conda = _from_conda([*absent, *map(Need, asked.conda)], trial, notes)
            wheels = [_beside_conda(need, trial, notes) for need in wheels]
            return Packages(self._dated(wheels, trial, stack), conda, installed=installed)

    def _settled(
        self, needs: list[Need], constraints: Sequence[Need], stack: Stack, notes: Notes
    ) -> tuple[list[Need], Solution]:
        client, mirrors, reporter = self._client, load_mirrors(), self._reporter
        downloads = Downloads(client.settings, mirrors, reporter, index=stack.index)
        debian = partial(
            resolve_debian, security=True, client=client, mirrors=mirrors, reporter=reporter
        )
        files = IndexFiles(client, downloads, reporter)
        with (
            ExitStack() as lists,
            temporary_folder() as work,
            open_uv(self._indexes(stack.index), files, work) as uv,
        ):
            conda = cache(
                lambda: CondaSolver(lists.enter_context(open_repodata(client, mirrors, reporter)))
            )
            solver = Solver(
                Recipe("draft", work / "draft.yaml", stack.framework),
                stack,
                uv,
                self._builder,
                build_systems(stack.python, debian, conda),
                work,
                reporter,
            )
            return WheelTrial(stack, solver, work).settle(needs, constraints, notes)

    def _dated(self, needs: list[Need], trial: "CondaTrial", stack: Stack) -> list[Need]:
        """`as-of` does not bind conda, whose newest numpy lacks names that old code uses."""
        dated = {need.name: need for need in needs}
        for name in sorted(trial.installed.intersection(stack.fragile)):
            need = dated.get(name, Need(name))
            newest = stack.as_of and newest_by(stack.as_of, self.releases([need])[name])
            if newest and not need.pin and newest in need.versions:
                ceiling = f"<{newest.major}.{newest.minor + 1}"
                if trial.admit(f"{name} {ceiling}"):
                    dated[name] = need.at(f"{need.versions},{ceiling}")
        return list(dated.values())


def _from_conda(needs: Sequence[Need], trial: "CondaTrial", notes: Notes) -> list[str]:
    specs = []
    for need in needs:
        pinned = [f"{need.name}={need.pin}"] if need.pin else []
        if spec := trial.admit(*pinned, need.name):
            specs.append(spec)
            if need.versions and spec not in pinned:
                notes.changes.append(f"{need} became conda-forge's {spec}: no closer build fits.")
        else:
            notes.omit(need, "neither PyPI nor conda-forge has a build for this stack")
    return specs


def _beside_conda(need: Need, trial: "CondaTrial", notes: Notes) -> Need:
    """A package that conda installs cannot come from PyPI too."""
    if need.versions and need.name in trial.installed:
        if trial.admit(f"{need.name} {need.versions}"):
            return replace(need, hashes=())  # They are those of PyPI's files.
        why = "conda-forge supplies it, and has no such build for this stack"
        return notes.change(need, need.at(""), why)
    return need


class WheelTrial:
    def __init__(self, stack: Stack, solver: Solver, work: Path) -> None:
        self._stack = stack
        self._solver = solver
        self._framework = stack.pip
        if not stack.pip:  # conda-forge supplies it
            stand_in = write_empty_wheel(work, stack.distribution, stack.version, ())
            self._framework = (f"{stack.distribution} @ {stand_in.as_uri()}",)

    def settle(
        self, needs: Sequence[Need], constraints: Sequence[Need], notes: Notes
    ) -> tuple[list[Need], Solution]:
        """A constraint on a package that gets installed becomes one more requirement."""
        settled, solution = self._settle(needs, notes)
        named = {need.name for need in settled} | {self._stack.distribution}
        binding = [c for c in constraints if c.name in solution and c.name not in named]
        return self._settle([*settled, *binding], notes) if binding else (settled, solution)

    def _settle(self, needs: Sequence[Need], notes: Notes) -> tuple[list[Need], Solution]:
        current = {need.name: need for need in needs}
        loosened: list[Need] = []
        while True:
            try:
                solution = self._solve(list(current.values()))
                break
            except ConflictError as conflict:
                involved = [need for need in current.values() if conflict.mentions(need.name)]
                if not any(need.versions for need in involved):
                    notes.warnings.append(f"The recipe will not lock as it is. {conflict.message}")
                    return list(needs), {}
            except BuildFailedError as failure:
                if failure.name not in current:
                    notes.warnings.append(f"{failure.name} needs a compiler. {failure.hint}")
                    return list(needs), {}
                involved = [current[failure.name]]
                if not involved[0].versions:
                    notes.omit(current.pop(failure.name).name, _NEEDS_COMPILER)
                    continue
            for need in involved:
                if need.versions:
                    loosened.append(need)
                    current[need.name] = need.at("")

        # Most were bystanders. What the framework is particular about is the last to come back.
        for need in sorted(loosened, key=lambda need: need.name in self._stack.fragile):
            for nearer in _ever_looser(need) if need.name in current else ():
                with suppress(ConflictError, BuildFailedError):
                    solution = self._solve(list((current | {need.name: nearer}).values()))
                    current[need.name] = nearer
                    break
        for need in loosened:
            if need.name in current:
                notes.change(need, current[need.name], "it cannot be installed beside the rest")
        return list(current.values()), solution

    def _solve(self, needs: Sequence[Need]) -> Solution:
        problem = Problem(
            python=self._stack.python,
            requirements=(*self._framework, *map(str, needs)),
            constraints=self._stack.known_breaks,
            excluded=self._stack.rivals,
            as_of=self._stack.as_of,
        )
        try:
            return self._solver.solve(problem)[1]
        except (ConflictError, BuildFailedError):  # `lock` lets packages be newer where they must.
            return self._solver.solve(replace(problem, as_of=None))[1]


def _ever_looser(need: Need) -> list[Need]:
    if not (pin := need.pin):
        return [need]
    return [need, need.at(f"=={pin.major}.{pin.minor}.*"), need.at(f"=={pin.major}.*")]


class CondaTrial:
    def __init__(self, stack: Stack, solver: CondaSolver) -> None:
        self._stack = stack
        self._solver = solver
        self._specs = list(stack.conda)
        self.installed = self._names(self._specs)

    def admit(self, *choices: str) -> str | None:
        """The first of these specs that fits with all that were admitted before."""
        for spec in choices:
            try:
                self.installed = self._names([*self._specs, spec])
            except InputError:
                continue
            self._specs.append(spec)
            return spec
        return None

    def _names(self, specs: list[str]) -> set[str]:
        files = self._solver.stack(specs, cuda=self._stack.cuda, limits=(), keep=())
        return {file.name for file in files}
