"""Chooses the framework's release and build for a project, and matches its companions to it."""

from collections.abc import Mapping, Sequence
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
from stackbuild.project.model import Dependency, Notes, Project, allows_series
from stackbuild.project.packages import (
    combine_by_name,
    companion_series,
    implied_framework,
    is_tied_to_build,
    matches_any,
)
from stackbuild.project.releases import Releases, is_installable

# Next to another framework, this one's CPU wheel counts as an ordinary library.
_ONNX_RUNTIME = "onnxruntime"
# These Keras releases have the version number of the TensorFlow that they belong to.
_KERAS_IN_STEP = SpecifierSet(">=2.6,<2.16")

_BEST_FIRST = ("native", "jit", "unknown", "no")
_ANY_GPU = Host((Gpu("any GPU", None),))


def _framework_of(dep: Dependency) -> str | None:
    framework = find_framework(dep.name)
    return framework.name if framework else None


def framework_spec(
    deps: Sequence[Dependency], constraints: Sequence[Dependency], given: str | None, notes: Notes
) -> str:
    """Returns the spec to choose from. A `given` spec with no version takes the project's."""
    if given and (spec := parse_spec(given)).versions:
        return given
    name = spec.framework.name if given else _only_framework(deps, notes)
    # jaxlib's numbers are not always those of jax.
    own = [n for n in (*deps, *constraints) if _framework_of(n) == name and n.name != "jaxlib"]
    (asked,) = combine_by_name((replace(dep, name=name) for dep in (*own, Dependency(name))), ())
    clauses = [_base_version_clause(clause) for clause in str(asked.versions).split(",") if clause]
    if not asked.pin:
        clauses += _implied_versions(asked, deps, notes)
    base, plus, tag = (given or name).partition("+")
    return base + ",".join(clauses) + plus + tag


def _only_framework(deps: Sequence[Dependency], notes: Notes) -> str:
    named = {name for dep in deps if (name := _framework_of(dep))}
    implying = {name: dep.name for dep in deps if (name := implied_framework(dep.name))}
    candidates = (named - {_ONNX_RUNTIME}) or set(implying) or named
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


def _base_version_clause(clause: str) -> str:
    """Drops the `rc` or `.post` part of a version, which no stack has."""
    if not clause.startswith(("==", ">=")) or clause.endswith("*"):
        return clause
    return clause[:2] + Version(clause[2:]).base_version


def _implied_versions(framework: Dependency, deps: Sequence[Dependency], notes: Notes) -> list[str]:
    """Returns the limits that a pinned companion, such as torchvision, puts on the framework."""
    fits = {
        dep: [
            series for series in _framework_series(dep) if allows_series(framework.versions, series)
        ]
        for dep in deps
        if implied_framework(dep.name) == framework.name
    }
    narrowest = min(filter(fits.get, fits), key=lambda dep: len(fits[dep]), default=None)
    if not narrowest:
        return []
    first, last = fits[narrowest][0], fits[narrowest][-1]
    span = first if first == last else f"the series from {first} to {last}"
    notes.changes.append(f"{framework.name} is held to {span}, which {narrowest} goes with.")
    return [f"=={first}.*"] if first == last else [f">={first}", f"<={last}.99"]


def _framework_series(dep: Dependency) -> list[str]:
    if not dep.pin:
        return []
    series = minor(str(dep.pin))
    if dep.name == "keras" and dep.pin in _KERAS_IN_STEP:
        return [series]
    pairs = companion_series(dep.name)
    return [release for release, own in pairs.items() if own == series]


def without_framework(deps: Sequence[Dependency], stack: Stack, notes: Notes) -> list[Dependency]:
    """Drops the frameworks from the requirements, and fits companions to the stack's build."""
    others = {_framework_of(dep) for dep in deps} - {None, stack.framework, _ONNX_RUNTIME}
    own = [dep for dep in deps if _framework_of(dep) == stack.framework]
    is_as_asked = all(stack.version in dep.versions for dep in own)
    for dep in own:
        if stack.version not in dep.versions and dep.name != "jaxlib":
            notes.changes.append(f"The project asks for {dep}, and gets {stack.version}.")
    kept = []
    for dep in deps:
        framework = _framework_of(dep)
        if framework == stack.framework:
            kept += [dep] if _is_hashed_framework(dep, stack) else []
            continue
        if (other := framework or implied_framework(dep.name)) in others:
            notes.omit(dep.name, f"a stack has one framework, so {other} needs its own recipe")
        elif framework == _ONNX_RUNTIME:
            on_cpu = replace(dep, name=_ONNX_RUNTIME, extras=frozenset())
            on_cpu = on_cpu if dep.name == _ONNX_RUNTIME else replace(on_cpu, hashes=())
            kept.append(notes.change(dep, on_cpu, f"the stack's CUDA is {stack.framework}'s"))
        elif matches_any(dep.name, stack.pinned) and _must_match(dep, stack, is_as_asked):
            kept.append(_match_framework(dep, stack, notes))
        else:
            kept.append(dep)
    return kept


def _is_hashed_framework(dep: Dependency, stack: Stack) -> bool:
    """Returns whether the line has hashes for the very file that the stack takes from PyPI."""
    is_same = dep.name == stack.distribution and dep.pin == Version(stack.version)
    return bool(dep.hashes) and is_same and _is_from_pypi(stack)


def _is_from_pypi(stack: Stack) -> bool:
    return bool(stack.pip) and "+" not in stack.pip[0]


def _must_match(dep: Dependency, stack: Stack, is_as_asked: bool) -> bool:
    series = companion_series(dep.name).get(minor(stack.version))
    if dep.hashes and is_as_asked and _is_from_pypi(stack) and minor(str(dep.pin)) == series:
        return False
    if dep.name == "keras" and version_key(stack.version) < (2, 6):
        return False
    if pairs := companion_series(dep.name):
        if dep.pin and not is_tied_to_build(dep):
            return False
        if minor(stack.version) in pairs:
            return True
    return not is_as_asked


def _match_framework(dep: Dependency, stack: Stack, notes: Notes) -> Dependency:
    series = companion_series(dep.name).get(minor(stack.version))
    matched = dep.with_versions(f"=={series}.*" if series else "")
    if dep.versions and not (series and dep.pin and minor(str(dep.pin)) == series):
        notes.change(dep, matched, f"it must match {stack.framework} {stack.version}")
    return matched


def preferred_choice(
    choose: partial[Choice],
    spec: str,
    host: Host,
    python: str | None,
    project: Project,
    pins: Mapping[Dependency, Releases],
    notes: Notes,
) -> Choice:
    """Chooses a build with the project's Python and CUDA, unless another one runs better.

    A `python` from the user overrides the project's.
    """
    choice = choose(spec, host, python=python)
    best = _best_pythons(project.pythons, pins)
    if not python and (usual := choice.python) and usual not in best:
        python = min(best, key=lambda other: python_distance(usual, other))
        choice = choose(spec, host, python=python)
        if choice.python == python and _suits(usual, project.pythons):
            notes.changes.append(f"Python is {python}, as more pins install on it than on {usual}.")
    is_asked_for = "+" in spec or (project.torch_index and not project.indexes)
    if project.files and not choice.cuda and not is_asked_for and _avoids_index(choice, project):
        choice = _without_index(choose, choice)
    if host.gpus and project.cuda == NO_CUDA:
        notes.changes.append("The project has a CPU build. --gpu none would keep to one.")
    elif host.gpus and project.cuda and project.cuda != choice.cuda:
        choice = _with_project_cuda(
            partial(choose, spec, host, python=python), choice, project, notes
        )
    if choice.python and not _suits(choice.python, project.pythons):
        asked = " or ".join(map(str, project.pythons))
        notes.changes.append(f"The project asks for Python {asked}, and gets {choice.python}.")
    return choice


def _with_project_cuda(
    choose: partial[Choice], best: Choice, project: Project, notes: Notes
) -> Choice:
    why = "no such build is available"
    with suppress(InputError):
        fixed = choose(cuda=project.cuda)
        if _BEST_FIRST.index(fixed.runs) > _BEST_FIRST.index(best.runs):
            why = "that suits this GPU and driver better"
        elif _avoids_index(fixed, project) and best.source != "index":
            why = f"it needs no extra index. For the other build, give the SPEC {fixed.requirement}"
        else:
            return fixed
    notes.changes.append(f"The project has CUDA {project.cuda}, and gets {best.cuda}: {why}.")
    return best


def _avoids_index(choice: Choice, project: Project) -> bool:
    """Returns whether a build from PyPI or conda-forge should replace this one, if there is one.

    A project's own index takes the recipe's one `index:`, even where `torch-index` is set.
    """
    return bool(choice.index_folder or (choice.source == "index" and project.indexes))


def _suits(python: str, ranges: Sequence[SpecifierSet]) -> bool:
    """Returns whether a range allows any patch of this Python, as a stack has the last one."""
    return not ranges or any(allows_series(versions, python) for versions in ranges)


def _best_pythons(ranges: Sequence[SpecifierSet], pins: Mapping[Dependency, Releases]) -> list[str]:
    """Returns the allowed Pythons on which the most pins can be installed."""
    pythons = pythons_in("3..")
    # A project that allows none of them is older than all, so it gets the oldest.
    allowed = [python for python in pythons if _suits(python, ranges)] or pythons[:1]
    misses = {
        python: sum(not is_installable(dep, files, python) for dep, files in pins.items())
        for python in allowed
    }
    return [python for python in allowed if misses[python] == min(misses.values())]


def _without_index(choose: partial[Choice], choice: Choice) -> Choice:
    """Returns the release's default CUDA build, which also runs on a CPU, if it is usable."""
    usual = choose(choice.requirement.partition("+")[0], _ANY_GPU, python=choice.python)
    if usual.source == "index" or usual.runs == "no":
        return choice
    why = (
        "With no GPU to use, the stack is for the CPU. The CPU build needs an extra index,"
        f" so this is the larger CUDA {usual.cuda} build, which runs on the CPU too."
    )
    return replace(usual, reasons=(why,))
