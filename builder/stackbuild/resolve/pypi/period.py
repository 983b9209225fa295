"""Letting as few packages as possible out of the framework's period, by as little as possible."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import date, timedelta

from stackbuild.resolve.pypi.problem import ConflictError, Problem, Solution

Solve = Callable[[Problem], Solution]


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
