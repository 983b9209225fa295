"""One choice of conda packages and wheels that satisfies both sides."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from stackbuild.base.errors import InputError
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.net.downloads import Downloads
from stackbuild.resolve.conda.chooser import CondaAnswer, CondaRequest, remember, reusable_conda
from stackbuild.resolve.conda.distributions import (
    CondaDistribution,
    ReadInstalled,
    distributions_in,
)
from stackbuild.resolve.conda.solver import CondaSolver
from stackbuild.resolve.pypi.hashes import wrong_hash
from stackbuild.resolve.pypi.problem import ConflictError, Problem
from stackbuild.resolve.pypi.stack_wheels import WheelSolver
from stackbuild.resolve.wheel_builder import BuildFailedError


@dataclass(frozen=True)
class CondaChoice:
    files: tuple[LockedFile, ...]
    distributions: dict[str, CondaDistribution]
    limits: tuple[str, ...]
    added: tuple[str, ...]


@dataclass(frozen=True)
class CondaSide:
    solver: Callable[[], CondaSolver]
    """Fetches the package lists, the first time that it is called."""
    recipe: Recipe
    stack: Stack
    keep: Sequence[Lock]
    downloads: Downloads
    cache: Path
    installed: ReadInstalled | None = None
    earlier: Lock | None = None
    """A lock whose choice stands, if conda is asked the same again."""

    def choose(self, limits: tuple[str, ...] = (), added: tuple[str, ...] = ()) -> CondaChoice:
        answer = self._answer(limits, added)
        distributions = {
            found.name: found
            for file in answer.for_python
            for found in distributions_in(file, self.downloads, self.cache, self.installed)
        }
        return CondaChoice(answer.files, distributions, limits, added)

    def _answer(self, limits: tuple[str, ...], added: tuple[str, ...]) -> CondaAnswer:
        request, is_plain = CondaRequest.of(self.recipe, self.stack), not (limits or added)
        earlier = self.earlier if is_plain else None
        if earlier and (answer := reusable_conda(self.recipe, request, earlier, self.cache)):
            return answer
        solver, keep = self.solver(), [file for lock in self.keep for file in lock.conda]
        files = solver.stack([*request.specs, *added], cuda=request.cuda, limits=limits, keep=keep)
        answer = CondaAnswer(files, tuple(filter(solver.depends_on_python, files)))
        if is_plain:
            remember(request, answer, self.cache)
        return answer

    def give_way(self, chosen: CondaChoice, conflict: ConflictError) -> CondaChoice | None:
        """Another choice that may settle the conflict, if there is one."""
        changes = [
            ((*chosen.limits, limit), chosen.added) for limit in self._limits(chosen, conflict)
        ]
        # PyPI's torchvision wants torch==1.9.1, and conda's torch calls itself 1.9.1.post3.
        clashing = filter(conflict.mentions, self.absent_companions(chosen))
        changes += [(chosen.limits, (*chosen.added, name)) for name in clashing]
        for limits, added in changes:
            with suppress(InputError):
                if (revised := self.choose(limits, added)).files != chosen.files:
                    return revised
        return None

    def _limits(self, chosen: CondaChoice, conflict: ConflictError) -> list[str]:
        """The ranges that wheels asked for, and that conda's packages are outside."""
        limits = (
            f"{found.package.name} {bounds}"
            for name, bounds in conflict.ranges()
            if name != self.stack.distribution
            and (found := chosen.distributions.get(name))
            and not bounds.contains(found.version, prereleases=True)
        )
        return list(dict.fromkeys(limits))

    def absent_companions(self, chosen: CondaChoice) -> list[str]:
        """Those that conda would have to supply, because it supplies the framework."""
        if self.stack.distribution not in chosen.distributions:
            return []
        return [name for name in self.stack.companions if name not in chosen.distributions]

    def with_companion(self, chosen: CondaChoice, name: str) -> CondaChoice:
        with suppress(InputError):
            if name in (revised := self.choose(chosen.limits, (*chosen.added, name))).distributions:
                return revised
        framework = f"{self.stack.distribution} {self.stack.version}"
        raise InputError(
            "no-companion",
            f"This stack's {framework} is conda-forge's build. conda-forge has no {name} for it,"
            f" and PyPI's {name} is compiled against another.",
            f"Leave {name} out, choose another release or CUDA, or use the framework's own index.",
        )


def solve_together(
    conda: CondaSide, pip: WheelSolver
) -> tuple[CondaChoice, tuple[LockedFile, ...]]:
    """Conda gives way first. Only when it cannot do packages leave the framework's period."""
    chosen, may_lift = conda.choose(), False
    while True:
        try:
            wheels = pip.solve(chosen.distributions, may_lift=may_lift)
        except ConflictError as conflict:
            if revised := conda.give_way(chosen, conflict):
                chosen = revised
            elif may_lift:
                for name in filter(conflict.mentions, conda.absent_companions(chosen)):
                    conda.with_companion(chosen, name)  # Its refusal is the clearer reason.
                raise _explained(conflict, chosen, pip) from None
            else:
                may_lift = True
        except BuildFailedError:
            if may_lift:
                raise
            may_lift = True
        else:
            compiled = {wheel.name for wheel in wheels if not wheel.filename.endswith("-any.whl")}
            if not (misplaced := compiled.intersection(conda.absent_companions(chosen))):
                return chosen, wheels
            chosen = conda.with_companion(chosen, min(misplaced))


def _explained(conflict: ConflictError, chosen: CondaChoice, pip: WheelSolver) -> InputError:
    """Adds what uv cannot know: which releases exist, and who fixed the versions it was given."""
    for wanted in pip.wanted:
        if (
            wanted.wheel
            or wanted.name in chosen.distributions
            or not conflict.mentions(wanted.name)
        ):
            continue
        files = pip.solver.uv.index.indexes.files_of(wanted.name)
        versions = sorted({file.listed.version for file in files})
        if not versions:
            return InputError(
                "unknown-pip-package",
                f"The package index has no project named {wanted.name}.",
                "Check the name, or give its index with `index:`.",
            )
        if not any(wanted.requirement.specifier.filter(versions)):
            finals = [version for version in versions if not version.is_prerelease] or versions
            by_minor = {version.release[:2]: str(version) for version in finals}
            return InputError(
                "unknown-version",
                f"No release matches {wanted.name}{wanted.requirement.specifier}.",
                f"Its releases include {', '.join(list(by_minor.values())[-24:])}.",
            )
    for name in filter(conflict.mentions, pip.hashes.keys() - chosen.distributions.keys()):
        pins = [x.requirement.specifier for x in pip.wanted if x.name == name]
        problem = Problem(pip.stack.python, (), hashes=pip.hashes)
        offered = pip.solver.uv.index.offered(name, problem)
        if not any(all(pin.contains(v, prereleases=True) for pin in pins) for v in offered):
            return wrong_hash(name)
    notes = [
        f"{name} {found.version} comes from conda-forge's {found.package.name}."
        for name, found in chosen.distributions.items()
        if conflict.mentions(name)
    ]
    notes += [
        f"{limit} is a known limit of this release of {pip.stack.framework}."
        for limit in pip.stack.known_breaks
        if conflict.mentions(Requirement(limit).name)
    ]
    notes += [
        f"{rival} stands for this stack's {pip.stack.distribution}."
        for rival in pip.stack.rivals
        if conflict.mentions(rival)
    ]
    return ConflictError("\n".join([conflict.explanation, *notes]))
