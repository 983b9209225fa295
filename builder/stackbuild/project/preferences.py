"""Choose a stack with a project's own Python and CUDA, for as long as those cost nothing."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet

from stackbuild.base.errors import InputError
from stackbuild.compat.choose import Choice
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.pythons import pythons_apart, pythons_in
from stackbuild.model.recipe import NO_CUDA
from stackbuild.project.model import Need, Project, allows_series
from stackbuild.project.notes import Notes
from stackbuild.project.releases import Files, is_obtainable

Choose = Callable[[str, Host, str | None, str | None], Choice]
"""Takes a spec, a host, a Python and a CUDA."""

_BEST_FIRST = ("native", "jit", "unknown", "no")
_ANY_GPU = Host((Gpu("any GPU", None),))


def preferred_choice(
    choose: Choose,
    spec: str,
    host: Host,
    python: str | None,
    project: Project,
    pins: Mapping[Need, Files],
    notes: Notes,
) -> Choice:
    """`python` is the user's wish, which comes before the project's."""
    choice = choose(spec, host, python, None)
    best = _best_pythons(project.pythons, pins)
    if not python and (usual := choice.python) and usual not in best:
        python = min(best, key=lambda other: pythons_apart(usual, other))
        choice = choose(spec, host, python, None)
        if choice.python == python and _suits(usual, project.pythons):
            notes.changes.append(f"Python is {python}, as more pins install on it than on {usual}.")
    is_asked_for = "+" in spec or (project.torch_index and not project.indexes)
    if project.files and not choice.cuda and not is_asked_for and _avoids_index(choice, project):
        choice = _without_index(choose, choice)
    if host.gpus and project.cuda == NO_CUDA:
        notes.changes.append("The project has a CPU build. --gpu none would keep to one.")
    elif host.gpus and project.cuda and project.cuda != choice.cuda:
        choice = _on_cuda(partial(choose, spec, host, python), choice, project, notes)
    if choice.python and not _suits(choice.python, project.pythons):
        asked = " or ".join(map(str, project.pythons))
        notes.changes.append(f"The project asks for Python {asked}, and gets {choice.python}.")
    return choice


def _on_cuda(
    choose: Callable[[str], Choice], free: Choice, project: Project, notes: Notes
) -> Choice:
    why = "no such build is on offer"
    with suppress(InputError):
        held = choose(str(project.cuda))
        if _BEST_FIRST.index(held.runs) > _BEST_FIRST.index(free.runs):
            why = "that suits this GPU and driver better"
        elif _avoids_index(held, project) and free.source != "index":
            why = f"it needs no extra index. For the other build, give the SPEC {held.requirement}"
        else:
            return held
    notes.changes.append(f"The project has CUDA {project.cuda}, and gets {free.cuda}: {why}.")
    return free


def _avoids_index(choice: Choice, project: Project) -> bool:
    """Tells whether a build from PyPI or conda-forge should replace this one, if there is one.

    A project's own index takes the recipe's one `index:`, even where `torch-index` is set.
    """
    return bool(choice.index_folder or (choice.source == "index" and project.indexes))


def _suits(python: str, ranges: Sequence[SpecifierSet]) -> bool:
    """A stack has the last patch of its Python, whichever patch a project names."""
    return not ranges or any(allows_series(versions, python) for versions in ranges)


def _best_pythons(ranges: Sequence[SpecifierSet], pins: Mapping[Need, Files]) -> list[str]:
    """Of those that the project allows, the ones that can have the most of its pins."""
    offered = pythons_in("3..")
    # Where it allows none, it is older than all of them.
    allowed = [python for python in offered if _suits(python, ranges)] or offered[:1]
    misses = {
        python: sum(not is_obtainable(need, files, python) for need, files in pins.items())
        for python in allowed
    }
    return [python for python in allowed if misses[python] == min(misses.values())]


def _without_index(choose: Choose, choice: Choice) -> Choice:
    """The same release's usual build, which has CUDA that it can do without."""
    usual = choose(choice.requirement.partition("+")[0], _ANY_GPU, choice.python, None)
    if usual.source == "index" or usual.runs == "no":
        return choice
    why = (
        "With no GPU to use, the stack is for the CPU. The CPU build needs an extra index,"
        f" so this is the larger CUDA {usual.cuda} build, which runs on the CPU too."
    )
    return replace(usual, reasons=(why,))
