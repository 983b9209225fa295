"""Sort out a project's packages by what is known of them, with no look at the network."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName

from stackbuild.compat.pythons import pythons_in
from stackbuild.project.knowledge import known, why_unwanted
from stackbuild.project.model import Need, Project
from stackbuild.project.notes import Notes
from stackbuild.recipe.draft import LeftOut
from stackbuild.resolve.pypi.target import applies


def tidied(project: Project, notes: Notes) -> Project:
    """With PyPI's names, and without what no stack should have."""
    needs = [_renamed(need, notes) for need in project.needs]
    names = [*(need.name for need in needs), *(s.name for s in project.sources if s.name)]
    unwanted = {name: why for name in names if (why := why_unwanted(name))}
    notes.left_out += [LeftOut(name, why) for name, why in unwanted.items()]
    if compiled := [name for name in unwanted if name in known()["needs_nvcc"]]:
        notes.warnings.append(
            f"Stacks have no nvcc to compile {', '.join(compiled)}. If there is a wheel for this"
            " stack, add its address under `pip:`."
        )
    return replace(
        project,
        needs=tuple(need for need in needs if need.name not in unwanted),
        constraints=tuple(need for need in project.constraints if not why_unwanted(need.name)),
        sources=tuple(source for source in project.sources if source.name not in unwanted),
    )


def _renamed(need: Need, notes: Notes) -> Need:
    if name := known()["same_as"].get(need.name):
        renamed = replace(need, name=name, hashes=())
        return notes.change(need, renamed, "that is its name among Linux wheels")
    if name := known()["renamed"].get(need.name):
        # The versions of a placeholder such as sklearn are its own.
        is_placeholder = need.pin and need.pin.major == 0 and need.pin.minor == 0
        renamed = replace(need.at("") if is_placeholder else need, name=name, hashes=())
        return notes.change(need, renamed, "that is its name on PyPI")
    return need


def holds(need: Need, python: str) -> bool:
    """Whether its marker is true in a stack with that Python."""
    try:
        return applies(need.requirement, python)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def may_hold(need: Need) -> bool:
    """Tells whether its marker is true in a stack with some Python."""
    return any(holds(need, python) for python in pythons_in("3.."))


def one_each(needs: Iterable[Need], constraints: Iterable[Need]) -> list[Need]:
    """One requirement for each name, without markers. Of two pins, the first wins."""
    groups: dict[str, list[Need]] = {}
    for need in needs:
        groups.setdefault(need.name, []).append(need)
    for constraint in constraints:
        groups.get(constraint.name, []).append(constraint)
    combined = []
    for name, group in groups.items():
        bounds = [need for need in group if need.pin][:1] or group
        need = Need(
            name,
            extras=frozenset().union(*(need.extras for need in group)),
            from_conda=all(need.from_conda for need in group),
        )
        need = need.at(",".join(str(bound.versions) for bound in bounds))
        hashes = (x.hashes for x in group if x.hashes and x.versions == need.versions)
        combined.append(replace(need, hashes=next(hashes, ())))
    return combined


def contradicts(need: Need, pinned: Need) -> bool:
    """Whether `need` rules out the version or series that `pinned` is held to."""
    if not pinned.pin or pinned.pin in need.versions:
        return False
    return not (need.pin and need.pin in pinned.versions)


def apt_for(names: Iterable[str]) -> tuple[str, ...]:
    table = known()["apt"]
    return tuple(sorted({package for name in names for package in table.get(name, ())}))
