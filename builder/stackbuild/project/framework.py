"""Which framework a project is written for, and the packages that must match its build."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackbuild.base.errors import InputError
from stackbuild.base.versions import listed, minor, numbers
from stackbuild.compat.frameworks import find_framework
from stackbuild.compat.spec import parse_spec
from stackbuild.model.stack import Stack
from stackbuild.project.knowledge import implied_framework, is_tied_to_build, known, matches
from stackbuild.project.model import Need, allows_series
from stackbuild.project.notes import Notes
from stackbuild.project.tidy import one_each

# Beside another framework, its CPU wheel is a library like any other.
_GUEST = "onnxruntime"
# These were numbered as the TensorFlow that they came with. Earlier ones stood on their own.
_KERAS_IN_STEP = SpecifierSet(">=2.6,<2.16")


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
            f"The project needs {listed(candidates)}, and a stack has one framework.",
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
    pairs = known()["companions"].get(need.name, {})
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
    series = known()["companions"].get(need.name, {}).get(minor(stack.version))
    if need.hashes and is_as_asked and _is_from_pypi(stack) and minor(str(need.pin)) == series:
        return False
    if need.name == "keras" and numbers(stack.version) < (2, 6):
        return False
    if pairs := known()["companions"].get(need.name):
        if need.pin and not is_tied_to_build(need):
            return False
        if minor(stack.version) in pairs:
            return True
    return not is_as_asked


def _matched(need: Need, stack: Stack, notes: Notes) -> Need:
    series = known()["companions"].get(need.name, {}).get(minor(stack.version))
    matched = need.at(f"=={series}.*" if series else "")
    if need.versions and not (series and need.pin and minor(str(need.pin)) == series):
        notes.change(need, matched, f"it must match {stack.framework} {stack.version}")
    return matched
