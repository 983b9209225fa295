"""Read a framework and its version the way people type them."""

import difflib
import re
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from stackbuild.base.errors import InputError
from stackbuild.base.versions import join_sorted
from stackbuild.compat.frameworks import Framework, find_framework, framework_names
from stackbuild.model.recipe import NO_CUDA

_LONGEST = 200
_SPEC = re.compile(
    r"(?P<name>[a-z]+(?:[-_ ](?!v\d)[a-z]+)*) ?(?:\[(?P<extras>[^]]*)\])?"
    r"(?P<versions>[^+]*)(?:\+(?P<tag>cpu|cu\d{2,3}))?",
    re.ASCII,
)
# No operator, or conda's single `=`: the version and everything that starts with it.
_SERIES = re.compile(r"[-=@]?v?(\d+(?:\.\d+)*)(?:\.?\*|\.x)?", re.ASCII)
_EXAMPLES = "Write it like tensorflow==2.7.*, torch==1.9.1+cu111, tf 2.7 or jax."


@dataclass(frozen=True)
class Spec:
    text: str
    framework: Framework
    versions: SpecifierSet
    cuda: str | None
    """What its name, extras or tag ask for: a version, `NO_CUDA`, or None."""
    tagged: bool
    """It ends in a tag such as `+cu111`, so it names a wheel on the framework's own index."""


def parse_spec(text: str) -> Spec:
    text = " ".join(text.split())
    found = _SPEC.fullmatch(text.lower()) if len(text) <= _LONGEST else None
    if not found:
        message = f"{text[:_LONGEST]!r} is not a framework with an optional version."
        raise InputError("bad-framework", message, _EXAMPLES)
    name = re.sub("[_ ]", "-", found["name"])
    framework = _framework(name)
    extras = re.findall(r"[^, ]+", (found["extras"] or "").replace("_", "-"))
    for extra in extras:
        if extra not in framework.extras and extra not in framework.implies:
            raise InputError(
                "bad-framework",
                f"{text} asks for the extra {extra!r}, which does not choose a build.",
                "Leave it out, and list the packages that it stands for under pip:.",
            )
    implied = [framework.implies[word] for word in (name, *extras) if word in framework.implies]
    cuda = _cuda_of(found["tag"]) if found["tag"] else next(iter(implied), None)
    return Spec(text, framework, _versions(found["versions"], text), cuda, bool(found["tag"]))


def _framework(name: str) -> Framework:
    if framework := find_framework(name):
        return framework
    near = difflib.get_close_matches(name, framework_names(), n=1)
    known = f"The frameworks are {join_sorted(framework_names())}; other packages go under pip:."
    raise InputError(
        "bad-framework",
        f"{name!r} is not a framework that stackbuild knows.",
        f"Did you mean {near[0]}? {known}" if near else known,
    )


def _versions(written: str, text: str) -> SpecifierSet:
    written = written.strip(" ()")
    if written in ("*", "==*"):
        return SpecifierSet()
    if series := _SERIES.fullmatch(written.replace("= ", "=")):
        return SpecifierSet(f"=={series[1]}.*")
    try:
        return SpecifierSet(re.sub(r"\.x\b", ".*", written))
    except InvalidSpecifier:
        message = f"{written!r} in {text!r} is not a version or a range of versions."
        raise InputError("bad-framework", message, _EXAMPLES) from None


def _cuda_of(tag: str) -> str:
    return NO_CUDA if tag == "cpu" else f"{tag[2:-1]}.{tag[-1]}"
