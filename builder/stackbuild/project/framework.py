"""Which framework a project is written for, and the packages that must match its build."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackbuild.base.errors import InputError
from stackbuild.base.versions import join_sorted, minor, version_key
from stackbuild.compat.choose import Choice
from stackbuild.compat.frameworks import find_framework, python_distance, pythons_in
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.spec import parse_spec
from stackbuild.model.recipe import NO_CUDA
from stackbuild.model.stack import Stack
from stackbuild.project.model import Need, Notes, Project, allows_series
from stackbuild.project.packages import (
    implied_framework,
    is_tied_to_build,
    matches,
    one_each,
    package_facts,
)
from stackbuild.project.releases import Files, is_obtainable

# Beside another framework, its CPU wheel is a library like any other.
_GUEST = "onnxruntime"
# These were numbered as the TensorFlow that they came with. Earlier ones stood on their own.
_KERAS_IN_STEP = SpecifierSet(">=2.6,<2.16")
Choose = Callable[[str, Host, str | None, str | None], Choice]
"""Takes a spec, a host, a Python and a CUDA."""

_BEST_FIRST = ("native", "jit", "unknown", "no")
_ANY_GPU = Host((Gpu("any GPU", None),))


def framework_of(need: Need) -> str | None:
    framework = find_framework(need.name)
    return framework.name if framework else None


def framework_spec(
    needs: Sequence[Need], constraints: Sequence[Need], given: str | None, notes: Notes
) -> str:
    """A `given` spec wins, but one with no version takes the project's."""
    if given and (spec := parse_spec(given)).versions:
        return given
    name = spec.framework.name if given else _only_framework(needs, notes)
    # jaxlib's numbers are not always those of jax.
    own = [n for n in (*needs, *constraints) if framework_of(n) == name and n.name != "jaxlib"]
    (asked,) = one_each((replace(need, name=name) for need in (*own, Need(name))), ())
    clauses = [_final(clause) for clause in str(asked.versions).split(",") if clause]
    if not asked.pin:
        clauses += _implied_versions(asked, needs, notes)
    base, plus, tag = (given or name).partition("+")
    return base + ",".join(clauses) + plus + tag


def _only_framework(needs: Sequence[Need], notes: Notes) -> str:
    named = {name for need in needs if (name := framework_of(need))}
    implying = {name: need.name for need in needs if (name := implied_framework(need.name))}
    candidates = (named - {_GUEST}) or set(implying) or named
    if len(candidates) > 1:
        raise InputError(
            "several-frameworks",
            f"The project needs {join_sorted(candidates)}, and a stack has one framework.",
            f"Name the one that should use the GPU: stackbuild new {min(candidates)} --from ...",
        )
    if not candidates:
        raise InputError(
            "no-framework",
            "The project's files name no framework, and no package that tells which it needs.",
            "Name it: stackbuild new torch --from ..., or with a version, as 'tensorflow==2.4.*'.",
        )
    (name,) = candidates
    if name not in named:
        notes.changes.append(f"{name} was added, as {implying[name]} needs it.")
    return name


def _final(clause: str) -> str:
    """Stacks have neither release candidates nor `.post` numbers."""
    if not clause.startswith(("==", ">=")) or clause.endswith("*"):
        return clause
    return clause[:2] + Version(clause[2:]).base_version


def _implied_versions(framework: Need, needs: Sequence[Need], notes: Notes) -> list[str]:
    """The series that the most telling pin goes with, of those that the project allows."""
    fits = {
        need: [series for series in _goes_with(need) if allows_series(framework.versions, series)]
        for need in needs
        if implied_framework(need.name) == framework.name
    }
    telling = min(filter(fits.get, fits), key=lambda need: len(fits[need]), default=None)
    if not telling:
        return []
    first, last = fits[telling][0], fits[telling][-1]
    span = first if first == last else f"the series from {first} to {last}"
    notes.changes.append(f"{framework.name} is held to {span}, which {telling} goes with.")
    return [f"=={first}.*"] if first == last else [f">={first}", f"<={last}.99"]


def _goes_with(need: Need) -> list[str]:
    if not need.pin:
        return []
    series = minor(str(need.pin))
    if need.name == "keras" and need.pin in _KERAS_IN_STEP:
        return [series]
    pairs = package_facts()["companions"].get(need.name, {})
    return [release for release, own in pairs.items() if own == series]


def beside_framework(needs: Sequence[Need], stack: Stack, notes: Notes) -> list[Need]:
    """Without any framework, and with the stack's companions at the versions of its build."""
    others = {framework_of(need) for need in needs} - {None, stack.framework, _GUEST}
    own = [need for need in needs if framework_of(need) == stack.framework]
    is_as_asked = all(stack.version in need.versions for need in own)
    for need in own:
        if stack.version not in need.versions and need.name != "jaxlib":
            notes.changes.append(f"The project asks for {need}, and gets {stack.version}.")
    kept = []
    for need in needs:
        framework = framework_of(need)
        if framework == stack.framework:
            kept += [need] if _is_hashed_framework(need, stack) else []
            continue
        if (other := framework or implied_framework(need.name)) in others:
            notes.omit(need.name, f"a stack has one framework, so {other} needs its own recipe")
        elif framework == _GUEST:
            on_cpu = replace(need, name=_GUEST, extras=frozenset())
            on_cpu = on_cpu if need.name == _GUEST else replace(on_cpu, hashes=())
            kept.append(notes.change(need, on_cpu, f"the stack's CUDA is {stack.framework}'s"))
        elif matches(need.name, stack.pinned) and _must_match(need, stack, is_as_asked):
            kept.append(_matched(need, stack, notes))
        else:
            kept.append(need)
    return kept


def _is_hashed_framework(need: Need, stack: Stack) -> bool:
    """Tells whether the line has hashes for the very file that the stack takes from PyPI."""
    is_same = need.name == stack.distribution and need.pin == Version(stack.version)
    return bool(need.hashes) and is_same and _is_from_pypi(stack)


def _is_from_pypi(stack: Stack) -> bool:
    return bool(stack.pip) and "+" not in stack.pip[0]


def _must_match(need: Need, stack: Stack, is_as_asked: bool) -> bool:
    series = package_facts()["companions"].get(need.name, {}).get(minor(stack.version))
    if need.hashes and is_as_asked and _is_from_pypi(stack) and minor(str(need.pin)) == series:
        return False
    if need.name == "keras" and version_key(stack.version) < (2, 6):
        return False
    if pairs := package_facts()["companions"].get(need.name):
        if need.pin and not is_tied_to_build(need):
            return False
        if minor(stack.version) in pairs:
            return True
    return not is_as_asked


def _matched(need: Need, stack: Stack, notes: Notes) -> Need:
    series = package_facts()["companions"].get(need.name, {}).get(minor(stack.version))
    matched = need.at(f"=={series}.*" if series else "")
    if need.versions and not (series and need.pin and minor(str(need.pin)) == series):
        notes.change(need, matched, f"it must match {stack.framework} {stack.version}")
    return matched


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
        python = min(best, key=lambda other: python_distance(usual, other))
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
