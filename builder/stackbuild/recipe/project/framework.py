"""Which framework a project is written for, and the packages that must match its build."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from stackbuild.compat.frameworks import find_framework
from stackbuild.compat.spec import parse_spec
from stackbuild.compat.stack import Stack
from stackbuild.compat.versions import listed, minor, numbers
from stackbuild.errors import InputError
from stackbuild.recipe.project.knowledge import implied_framework, known, matches
from stackbuild.recipe.project.model import Need
from stackbuild.recipe.project.notes import Notes
from stackbuild.recipe.project.tidy import one_each

# Beside another framework, its CPU wheel is a library like any other.
_GUEST = "onnxruntime"
# These were numbered as the TensorFlow that they came with. Earlier ones stood on their own.
_KERAS_IN_STEP = SpecifierSet(">=2.6,<2.16")


def framework_of(need: Need) -> str | None:
    framework = find_framework(need.name)
    return framework.name if framework else None


def framework_spec(needs: Sequence[Need], given: str | None, notes: Notes) -> str:
    """A `given` spec wins, but one with no version takes the project's."""
    if given and (spec := parse_spec(given)).versions:
        return given
    name = spec.framework.name if given else _only_framework(needs, notes)
    # jaxlib's numbers are not always those of jax.
    own = [n for n in needs if framework_of(n) == name and n.name != "jaxlib"]
    named = one_each((replace(need, name=name) for need in own), ())
    versions = ",".join(map(_final, str(named[0].versions).split(","))) if named else ""
    base, plus, tag = (given or name).partition("+")
    return base + (versions or _implied_versions(name, needs, notes)) + plus + tag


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


def _implied_versions(name: str, needs: Sequence[Need], notes: Notes) -> str:
    for need in needs:
        if not need.pin or implied_framework(need.name) != name:
            continue
        series = minor(str(need.pin))
        pairs = known()["companions"].get(need.name, {})
        matching = [release for release, own in pairs.items() if own == series]
        if need.name == "keras" and need.pin in _KERAS_IN_STEP:
            matching = [series]
        if matching:
            notes.changes.append(f"{name} is held to {matching[-1]}, which {need} goes with.")
            return f"=={matching[-1]}.*"
    return ""


def beside_framework(needs: Sequence[Need], stack: Stack, notes: Notes) -> list[Need]:
    """Without any framework, and with the stack's companions at the versions of its build."""
    others = {framework_of(need) for need in needs} - {None, stack.framework, _GUEST}
    own = [need for need in needs if framework_of(need) == stack.framework]
    is_as_asked = all(stack.version in need.versions for need in own)
    kept = []
    for need in needs:
        framework = framework_of(need)
        if framework == stack.framework:
            continue
        if (other := framework or implied_framework(need.name)) in others:
            notes.omit(need.name, f"a stack has one framework, so {other} needs its own recipe")
        elif framework == _GUEST:
            on_cpu = replace(need, name=_GUEST, extras=frozenset())
            kept.append(notes.change(need, on_cpu, f"the stack's CUDA is {stack.framework}'s"))
        elif matches(need.name, stack.pinned) and (
            need.name in known()["companions"] or not is_as_asked
        ):
            kept.append(_matched(need, stack, notes))
        else:
            kept.append(need)
    return kept


def _matched(need: Need, stack: Stack, notes: Notes) -> Need:
    if need.name == "keras" and numbers(stack.version) < (2, 6):
        return need
    pairs = known()["companions"].get(need.name, {})
    series = pairs.get(minor(stack.version))
    if pairs and not series and Version(stack.version) < min(map(Version, pairs)):
        return need
    matched = need.at(f"=={series}.*" if series else "")
    if need.versions and not (series and need.pin and minor(str(need.pin)) == series):
        notes.change(need, matched, f"it must match {stack.framework} {stack.version}")
    return matched
