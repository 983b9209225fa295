"""Choosing the wheels that go beside conda's packages."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from packaging.requirements import Requirement

from stackbuild.compat.stack import Stack
from stackbuild.errors import InputError
from stackbuild.lock.conda_python import CondaDistribution
from stackbuild.lock.index_files import IndexFiles
from stackbuild.lock.model import LockedFile
from stackbuild.lock.period import lift, uploaded
from stackbuild.lock.requirements import Wanted
from stackbuild.lock.uv import ConflictError, NotPureError, Problem, Solution, Uv
from stackbuild.lock.wheel_files import write_empty_wheel
from stackbuild.lock.wheelhouse import Wheelhouse
from stackbuild.progress import Reporter

# A project that stopped publishing wheels is better built than taken from long ago.
_WHEEL_AGE_LIMIT = timedelta(days=730)
# uv builds sdists on this machine's Python, which the period's copies of these may not run on.
_BUILD_TOOLS = ("setuptools", "wheel")


@dataclass(frozen=True)
class WheelSolver:
    stack: Stack
    wanted: Sequence[Wanted]
    constraints: tuple[str, ...]
    preferred: Mapping[str, str]
    uv: Uv
    files: IndexFiles
    wheelhouse: Wheelhouse
    work: Path
    reporter: Reporter

    def solve(
        self, from_conda: Mapping[str, CondaDistribution], *, may_lift: bool
    ) -> tuple[LockedFile, ...]:
        given = {entry.name: entry.wheel for entry in self.wanted if entry.wheel}
        self._refuse_second_owners(from_conda, given)
        base = self._problem(from_conda)
        problem, solution = self._settle(replace(base, excluded=self.stack.rivals), may_lift)

        stand_ins = self._stand_ins(solution, from_conda)
        pins = [f"{wheel.name} @ {self.wheelhouse.path_of(wheel).as_uri()}" for wheel in stand_ins]
        given |= {wheel.name: wheel for wheel in stand_ins}
        problem = replace(problem, excluded=(), constraints=(*problem.constraints, *pins))
        while True:
            problem, solution = self._prefer_wheels(*self._settle(problem, may_lift))
            names = sorted(solution.keys() - from_conda.keys())
            try:
                wheels = tuple(
                    given.get(name) or self.files.file_of(solution[name]) for name in names
                )
            except NotPureError as failure:
                if failure.name in problem.wheels_only:
                    raise
                try:
                    problem, _ = self._settle(_wheels_only(problem, failure.name), may_lift)
                except ConflictError:
                    raise failure from None
            else:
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
        return Problem(
            python=self.stack.python,
            requirements=(*(str(entry.requirement) for entry in self.wanted), *supplied),
            constraints=self.constraints,
            preferred=self.preferred,
            as_of=as_of if as_of and as_of < date.today() else None,
            later={name: None for name in _BUILD_TOOLS if name in from_conda},
        )

    def _settle(self, problem: Problem, may_lift: bool) -> tuple[Problem, Solution]:
        try:
            return self._solve(problem)
        except (ConflictError, NotPureError):
            if not (may_lift and problem.as_of):
                raise
        bounded = {entry.name for entry in self.wanted if entry.requirement.specifier}
        lifted = lift(
            problem,
            lambda candidate: self._solve(candidate)[1],
            unbounded={entry.name for entry in self.wanted} - bounded,
            guarded=(self.stack.distribution, *self.stack.fragile),
        )
        return self._solve(lifted)

    def _solve(self, problem: Problem) -> tuple[Problem, Solution]:
        try:
            return problem, self.uv.solve(problem)
        except NotPureError as failure:
            if failure.name not in problem.wheels_only:
                with suppress(ConflictError):
                    return self._solve(_wheels_only(problem, failure.name))
            raise

    def _prefer_wheels(self, problem: Problem, solution: Solution) -> tuple[Problem, Solution]:
        for name, source in list(solution.items()):
            if source.wheels or not source.sdist or self.preferred.get(name) == str(source.version):
                continue
            with suppress(ConflictError, NotPureError):
                stricter, found = self._solve(_wheels_only(problem, name))
                if _is_fair_trade(name, solution, found):
                    problem, solution = stricter, found
        return problem, solution

    def _stand_ins(
        self, solution: Solution, from_conda: Mapping[str, CondaDistribution]
    ) -> list[LockedFile]:
        name = self.stack.distribution
        version = str((from_conda.get(name) or solution[name]).version)
        return [self.wheelhouse.stand_in(rival, name, version) for rival in self.stack.rivals]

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
            and (day := uploaded(solution[wheel.name]))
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


def _wheels_only(problem: Problem, name: str) -> Problem:
    return replace(problem, wheels_only=(*problem.wheels_only, name))


def _is_fair_trade(name: str, with_source: Solution, with_wheel: Solution) -> bool:
    """Whether the wheel is recent enough, and sends no other package back to an older version."""
    if name not in with_wheel or name not in with_source:
        return False
    source_day, wheel_day = uploaded(with_source[name]), uploaded(with_wheel[name])
    if source_day and wheel_day and source_day - wheel_day > _WHEEL_AGE_LIMIT:
        return False
    pairs = [
        (with_source[other].version, with_wheel[other].version)
        for other in with_source.keys() & with_wheel.keys() - {name}
    ]
    return not any(before and after and after < before for before, after in pairs)
