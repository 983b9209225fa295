"""Choosing the wheels that go beside conda's packages."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from stackbuild.base.errors import InputError
from stackbuild.base.progress import Reporter
from stackbuild.model.lock import LockedFile
from stackbuild.model.stack import Stack
from stackbuild.resolve.conda.distributions import CondaDistribution
from stackbuild.resolve.pypi.problem import ConflictError, Problem, Solution
from stackbuild.resolve.pypi.solver import Solver, Wanted, problem_for
from stackbuild.resolve.pypi.wheel_files import write_empty_wheel

Solve = Callable[[Problem], Solution]


@dataclass(frozen=True)
class WheelSolver:
    stack: Stack
    wanted: Sequence[Wanted]
    constraints: tuple[str, ...]
    hashes: Mapping[str, frozenset[str]]
    preferred: Mapping[str, str]
    solver: Solver
    work: Path
    reporter: Reporter

    def solve(
        self, from_conda: Mapping[str, CondaDistribution], *, may_lift: bool
    ) -> tuple[LockedFile, ...]:
        given = {entry.name: entry.wheel for entry in self.wanted if entry.wheel}
        self._refuse_second_owners(from_conda, given)

        settle = partial(self._settle, may_lift=may_lift)
        problem, solution = settle(replace(self._problem(from_conda), excluded=self.stack.rivals))
        stand_ins = self._stand_ins(solution, from_conda)
        path_of = self.solver.wheelhouse.path_of
        pins = [f"{wheel.name} @ {path_of(wheel).as_uri()}" for wheel in stand_ins]
        given |= {wheel.name: wheel for wheel in stand_ins}
        problem = replace(problem, excluded=(), constraints=(*problem.constraints, *pins))

        problem, solution = self.solver.solve(problem, settle)
        names = sorted(solution.keys() - from_conda.keys())
        wheels = tuple(given.get(name) or self.solver.wheel_of(solution[name]) for name in names)
        self._report(wheels, solution, problem, stand_ins)
        return wheels

    def _problem(self, from_conda: Mapping[str, CondaDistribution]) -> Problem:
        # An empty wheel for each makes uv take conda's version, which PyPI need not have, and
        # supply whatever its metadata requires.
        supplied = [
            f"{name} @ "
            + write_empty_wheel(self.work, name, str(d.version), d.requires, d.extras).as_uri()
            for name, d in sorted(from_conda.items())
        ]
        as_of = self.stack.as_of
        problem = Problem(
            python=self.stack.python,
            requirements=tuple(supplied),
            constraints=self.constraints,
            hashes=self.hashes,
            preferred=self.preferred,
            as_of=as_of if as_of and as_of < date.today() else None,
        )
        return problem_for(self.wanted, problem)

    def _settle(self, problem: Problem, may_lift: bool) -> tuple[Problem, Solution]:
        solve = self.solver.uv.solve
        try:
            return problem, solve(problem)
        except ConflictError:
            if not (may_lift and problem.as_of):
                raise
        bounded = {entry.name for entry in self.wanted if entry.requirement.specifier}
        lifted = lift(
            problem,
            solve,
            unbounded={entry.name for entry in self.wanted} - bounded,
            guarded=(self.stack.distribution, *self.stack.fragile),
        )
        return lifted, solve(lifted)

    def _stand_ins(
        self, solution: Solution, from_conda: Mapping[str, CondaDistribution]
    ) -> list[LockedFile]:
        name = self.stack.distribution
        version = str((from_conda.get(name) or solution[name]).version)
        return [
            self.solver.wheelhouse.stand_in(rival, name, version) for rival in self.stack.rivals
        ]

    def _refuse_second_owners(
        self, from_conda: Mapping[str, CondaDistribution], given: Mapping[str, LockedFile]
    ) -> None:
        stack = self.stack
        if rival := min(given.keys() & stack.rivals, default=None):
            raise InputError(
                "conflict",
                f"{rival} would overwrite the files of this stack's {stack.distribution}.",
                f"Remove {rival} from `pip:`. Packages that depend on it will work without it.",
            )
        not_from_conda = {*stack.rivals, *given}
        if any(Requirement(text).name == stack.distribution for text in stack.pip):
            not_from_conda.add(stack.distribution)
        if name := min(from_conda.keys() & not_from_conda, default=None):
            owner = name if name in given else stack.distribution
            raise InputError(
                "conflict",
                f"`conda:` brings in {from_conda[name].package.name}, which would overwrite the"
                f" files of this stack's {owner}.",
                "Move that package, or the one that needs it, from `conda:` to `pip:`.",
            )

    def _report(
        self,
        wheels: Sequence[LockedFile],
        solution: Solution,
        problem: Problem,
        stand_ins: Sequence[LockedFile],
    ) -> None:
        newer = [
            f"{wheel.name} {wheel.version} ({day})"
            for wheel in wheels
            if wheel.name in problem.later
            and (day := solution[wheel.name].uploaded)
            and problem.as_of
            and day > problem.as_of
        ]
        if newer:
            self.reporter.note(
                f"The recipe needs packages from after {problem.as_of}: {', '.join(newer)}."
            )
        for wheel in wheels:
            if wheel in stand_ins:
                self.reporter.note(
                    f"{self.stack.distribution} serves the requirement for {wheel.name}."
                )


def lift(
    problem: Problem, solve: Solve, *, unbounded: Collection[str], guarded: Collection[str]
) -> Problem:
    """Exempts enough names to solve `problem`, or raises the conflict that no date settles.

    `guarded` names have the first chance to stay in the period. An `unbounded` name that had no
    release then gets its newest that fits, since a project's first upload is seldom usable.
    """
    period = problem.as_of
    assert period
    today = solve(replace(problem, as_of=None))

    def attempt(candidate: Problem) -> Solution | None:
        try:
            solution = solve(candidate)
        except ConflictError:
            return None
        return None if _prereleases(solution, period) - _prereleases(today, period) else solution

    # The first day on which everything fits.
    too_early, enough, solution = period, max(_newer(today, period).values(), default=period), today
    while (gap := (enough - too_early).days) > 1:
        middle = too_early + timedelta(days=gap // 2)
        if found := attempt(replace(problem, as_of=middle)):
            enough, solution = middle, found
        else:
            too_early = middle

    def exempting(days: Mapping[str, date | None]) -> Problem:
        return replace(problem, later={**problem.later, **days})

    # Most of what was new on that day can go back, so whole groups are tried before their halves.
    needed = set(_newer(solution, period))
    groups = [sorted(needed.difference(guarded)), sorted(needed.intersection(guarded))]
    while groups:
        if not (group := groups.pop()):
            continue
        if attempt(exempting(dict.fromkeys(needed.difference(group), enough))):
            needed.difference_update(group)
        elif half := len(group) // 2:
            groups += [group[half:], group[:half]]
    return exempting({name: None if name in unbounded else enough for name in sorted(needed)})


def _newer(solution: Solution, period: date) -> dict[str, date]:
    days = {name: package.uploaded for name, package in solution.items()}
    return {name: day for name, day in days.items() if day and day > period}


def _prereleases(solution: Solution, period: date) -> set[str]:
    versions = {name: solution[name].version for name in _newer(solution, period)}
    return {name for name, version in versions.items() if version.is_prerelease}
