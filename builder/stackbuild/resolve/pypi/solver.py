"""Solves pip requirements with uv, and builds the sdists that a solution needs."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.base.errors import InputError
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.recipe import PipRequirement, Recipe
from stackbuild.model.stack import Stack
from stackbuild.resolve.pypi.uv import ConflictError, Problem, Solution, SolvedPackage, Uv
from stackbuild.resolve.pypi.wheelhouse import Wheelhouse
from stackbuild.resolve.pypi.wheels import applies, parse_named, read_metadata
from stackbuild.resolve.wheel_builder import BuildFailedError, GetSystem, WheelBuilder

SolveOnce = Callable[[Problem], tuple[Problem, Solution]]
"""Solves a problem, or a looser one, and returns the problem that it solved."""
# A project that stopped publishing wheels is better built than taken from long ago.
_WHEEL_AGE_LIMIT = timedelta(days=730)


@dataclass(frozen=True)
class WheelRequirement:
    name: str
    requirement: Requirement
    wheel: LockedFile | None = None
    """The file, if a path or a URL names one."""
    is_override: bool = False
    """True if another wheel requires it by URL, which uv must not follow."""


class WheelSolver:
    def __init__(
        self,
        recipe: Recipe,
        stack: Stack,
        uv: Uv,
        builder: WheelBuilder,
        system: GetSystem,
        keep: Sequence[Lock],
    ) -> None:
        self.uv = uv
        self._files = uv.files
        self.wheelhouse = Wheelhouse(recipe, stack.python, keep, self._build, uv.files, uv.work)
        self._stack = stack
        self._builder = builder
        self._system = system

    def prepare(self, entries: Iterable[PipRequirement], python: str) -> list[WheelRequirement]:
        """Returns the requirements that apply, with each path and URL turned into a wheel."""
        wanted = []
        for entry in sorted(entries, key=lambda entry: entry.text):  # The order would sway uv.
            parsed = None if entry.path else parse_named(entry.text)
            if parsed and not applies(parsed, python):
                continue
            if parsed and not parsed.url:
                wanted.append(WheelRequirement(canonicalize_name(parsed.name), parsed))
                continue
            if entry.path:
                wheel = self.wheelhouse.from_path(entry.path)
            else:
                wheel = self.wheelhouse.from_url((parsed and parsed.url) or entry.text)
            wanted.append(self._pin(wheel, entry.name, (parsed or entry).extras))

        for parent in wanted:  # The list grows, as those wheels may require URLs in turn.
            for need in self._url_dependencies(parent, python):
                name = canonicalize_name(need.name)
                given = [entry for entry in wanted if entry.name == name and entry.wheel]
                if not any(x.is_override and need.extras <= x.requirement.extras for x in given):
                    wheel = (given and given[0].wheel) or self.wheelhouse.from_url(str(need.url))
                    wanted.append(replace(self._pin(wheel, name, need.extras), is_override=True))
        return wanted

    def solve(self, problem: Problem, attempt: SolveOnce | None = None) -> tuple[Problem, Solution]:
        """Returns the problem in its final form, and a solution whose sdists are built."""
        attempt = attempt or (lambda problem: (problem, self.uv.solve(problem)))
        problem, solution = attempt(problem)
        while True:
            problem, solution = self._prefer_wheels(problem, solution)
            try:
                if not self._build_sdists(solution):
                    return problem, solution
            except BuildFailedError as failure:
                if failure.name not in solution or not solution[failure.name].sdist:
                    raise
                try:
                    problem, solution = attempt(problem.without_sdists_of(failure.name))
                except ConflictError:
                    raise failure from None
            else:
                problem, solution = attempt(problem)

    def wheel_of(self, chosen: SolvedPackage) -> LockedFile:
        """Returns the lock's entry for a package of a solution."""
        if not (file := chosen.file):
            return self.wheelhouse.from_url(str(chosen.url))
        locked = self._files.locked(file)
        if not chosen.sdist:
            return locked
        return self.wheelhouse.from_sdist(
            locked.name, locked.filename, locked.sha256, lambda: self._files.get(file)
        )

    def _pin(self, wheel: LockedFile, name: str | None, extras: Iterable[str]) -> WheelRequirement:
        if name and name != wheel.name:
            raise InputError(
                "bad-requirement",
                f"The source given for {name} holds the package {wheel.name}.",
                "Correct the name under `pip:`.",
            )
        url = self.wheelhouse.path_of(wheel).as_uri()
        requirement = Requirement(f"{wheel.name}[{','.join(sorted(extras))}] @ {url}")
        return WheelRequirement(wheel.name, requirement, wheel)

    def _url_dependencies(self, parent: WheelRequirement, python: str) -> list[Requirement]:
        if not parent.wheel:
            return []
        with translate_archive_errors(parent.wheel.filename):
            fields, _ = parse_email(read_metadata(self.wheelhouse.path_of(parent.wheel)))
        needs = filter(None, map(parse_named, fields.get("requires_dist", ())))
        return [x for x in needs if x.url and applies(x, python, parent.requirement.extras)]

    def _build_sdists(self, solution: Solution) -> bool:
        """Builds the new sdists. Returns whether one has requirements that the solver missed."""
        built = self.uv.built
        for chosen in solution.values():
            if chosen.sdist and (filename := chosen.sdist.filename) not in built:
                wheel, project = self.wheel_of(chosen), chosen.sdist.project
                same = SpecifierSet(f"=={chosen.version}", prereleases=True)
                if wheel.name != project or Version(wheel.version) not in same:
                    reason = f"{filename} gave a wheel of {wheel.name} {wheel.version}."
                    raise BuildFailedError(project, reason)
                built[filename] = read_metadata(self.wheelhouse.path_of(wheel))
                if {"requires_dist", "requires_python"} & parse_email(built[filename])[0].keys():
                    return True
        return False

    def _prefer_wheels(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        """Replaces each new sdist with an older release that has a wheel, where that is safe."""
        for name, chosen in list(solution.items()):
            if chosen.sdist and problem.preferred.get(name) != str(chosen.version):
                with suppress(ConflictError):
                    found = self.uv.solve(stricter := problem.without_sdists_of(name))
                    if _is_wheel_acceptable(name, solution, found):
                        problem, solution = stricter, found
        return problem, solution

    def _build(self, source: Path, name: str, subdirectory: str) -> Path:
        return self._builder.build(
            source,
            name,
            self.wheelhouse.new_folder(),
            system=self._system,
            python=self._stack.python,
            get_wheels=self._build_tools,
            day=self._stack.as_of,
            subdirectory=subdirectory,
        )

    def _build_tools(self, needs: Sequence[str], python: str, day: date | None) -> list[Path]:
        wanted = self.prepare(map(PipRequirement, needs), python)
        _, solution = self.solve(with_requirements(wanted, Problem(python, (), as_of=day)))
        folder, paths = self.wheelhouse.new_folder(), []
        for chosen in solution.values():
            if chosen.file and not chosen.sdist:
                target = folder / chosen.file.filename
                paths.append(shutil.copyfile(self._files.get(chosen.file), target))
            else:
                paths.append(self.wheelhouse.path_of(self.wheel_of(chosen)))
        return paths


def _is_wheel_acceptable(name: str, with_source: Solution, with_wheel: Solution) -> bool:
    """Returns whether the wheel is recent enough, and downgrades no other package."""
    if name not in with_wheel or name not in with_source:
        return False
    source_day, wheel_day = with_source[name].uploaded, with_wheel[name].uploaded
    if source_day and wheel_day and source_day - wheel_day > _WHEEL_AGE_LIMIT:
        return False
    others = with_source.keys() & with_wheel.keys() - {name}
    return all(with_wheel[other].version >= with_source[other].version for other in others)


def with_requirements(wanted: Sequence[WheelRequirement], problem: Problem) -> Problem:
    return replace(
        problem,
        requirements=(*(str(entry.requirement) for entry in wanted), *problem.requirements),
        overrides=tuple(str(entry.requirement) for entry in wanted if entry.is_override),
    )
