"""Try the requirements on uv, and loosen the pins that `lock` would refuse."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stackbuild.model.stack import Stack
from stackbuild.project.model import Need
from stackbuild.project.notes import Notes
from stackbuild.resolve.pypi.problem import ConflictError, Problem, Solution
from stackbuild.resolve.pypi.solver import Solver
from stackbuild.resolve.pypi.wheel_files import write_empty_wheel
from stackbuild.resolve.wheel_builder import BuildFailedError

_NEEDS_COMPILER = "its source does not build as pure Python, so try it under `conda:`"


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
