"""Try packages on conda's solver, beside those that the stack takes from conda-forge anyway."""

from stackbuild.base.errors import InputError
from stackbuild.model.stack import Stack
from stackbuild.resolve.conda.solver import CondaSolver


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
