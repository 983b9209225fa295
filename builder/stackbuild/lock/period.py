"""Letting as few packages as possible out of the framework's period, by as little as possible."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import date, timedelta

from packaging.pylock import Package

from stackbuild.lock.uv import ConflictError, NotPureError, Problem, Solution

Solve = Callable[[Problem], Solution]


def uploaded(package: Package) -> date | None:
    """The day by which the files that uv found were all there."""
    files = package.wheels or ([package.sdist] if package.sdist else [])
    return max((file.upload_time.date() for file in files if file.upload_time), default=None)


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
        except (ConflictError, NotPureError):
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

    # Most of what was new on that day can go back.
    later: Mapping[str, date | None] = dict.fromkeys(_newer(solution, period), enough)
    for name in sorted(later, key=lambda name: (name not in guarded, name)):
        others = {other: day for other, day in later.items() if other != name}
        if attempt(replace(problem, later={**problem.later, **others})):
            later = others
    later = {name: None if name in unbounded else day for name, day in later.items()}
    return replace(problem, later={**problem.later, **later})


def _newer(solution: Solution, period: date) -> dict[str, date]:
    days = {name: uploaded(package) for name, package in solution.items()}
    return {name: day for name, day in days.items() if day and day > period}


def _prereleases(solution: Solution, period: date) -> set[str]:
    versions = {name: solution[name].version for name in _newer(solution, period)}
    return {name for name, version in versions.items() if version and version.is_prerelease}
