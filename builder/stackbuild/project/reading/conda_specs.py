"""Reads one conda package spec, from an environment file or from `conda list`."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from stackbuild.base.versions import minor
from stackbuild.model.recipe import NO_CUDA
from stackbuild.project.model import Dependency, Project, omission
from stackbuild.project.packages import matches_any, package_facts

_SPEC = re.compile(
    r"(?:\S+::)?(?P<name>\w[\w.-]*) *"
    r"(?P<version>(?:[<>!~=]=?|(?<= ))? *[\d*][\w.*+!]*(?: *[,|] *(?:[<>!~=]=?)? *\d[\w.*]*)*)?"
    r"(?:(?:=| +)(?P<build>[\w.*+]+)(?: +[\w./-]+)?)?",
    re.ASCII,
)
_FILE = re.compile(r"\w+://\S+/([\w.-]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#\w+)?")
_CUDA_IN_BUILD = re.compile(r"cuda(\d{1,2})\.?(\d)(?!\d)")
_LOW_LEVEL = "conda's low-level packages, which wheels do without"


def read_conda_spec(text: str) -> Project | None:
    """Returns what the spec adds to a project, or None if the text is not a spec."""
    if file := _FILE.fullmatch(text):  # as `conda list --explicit` writes them
        text = "=".join(file.groups())
    spec = _SPEC.fullmatch(text)
    if not spec or (spec["build"] and not spec["version"]):
        return None
    name = spec["name"][0].lower() + re.sub(r"[_.]+", "-", spec["name"][1:].lower()).rstrip("-")
    version, build = (spec["version"] or "").replace(" ", ""), spec["build"] or ""
    number = re.match(r"=*(\d+(?:\.\d+)?)", version)
    facts = package_facts()["conda"]

    if name == "python":
        return Project(pythons=(_versions(f"={number[1]}" if number else version),))
    if name in facts["cuda"]:
        return Project(cuda=minor(number[1]) if number else None)
    if name == "cpuonly":
        return Project(cuda=NO_CUDA)
    if build.startswith("pypi") and name[0] != "_":
        return Project(deps=(Dependency(name, _versions(version, exact=True)),))
    if name in facts["kept"]:
        return Project(conda=(name,))
    if renamed := facts["renamed"].get(name):
        # OpenCV's wheels have a fourth number.
        exact = bool(build) and not renamed.startswith("opencv")
        dep = Dependency(renamed, _versions(version, exact=exact), from_conda=True)
        cuda = _CUDA_IN_BUILD.search(build)
        return Project(deps=(dep,), cuda=".".join(cuda.groups()) if cuda else None)
    if _is_low_level(name, build):
        return omission(name, _LOW_LEVEL)
    exact = bool(build) or version.count(".") >= 2
    return Project(deps=(Dependency(name, _versions(version, exact=exact), from_conda=True),))


def _is_low_level(name: str, build: str) -> bool:
    facts = package_facts()["conda"]
    if matches_any(name, facts["low_level"]):
        return name not in facts["not_low_level"]
    # A bare hash marks compiled code that is tied to no Python. Some metapackages have one too.
    is_library = bool(re.fullmatch(r"(vc\d+)?h[0-9a-f]{7}_\d+", build))
    return is_library and name not in facts["metapackages"]


def _versions(written: str, *, exact: bool = False) -> SpecifierSet:
    """Translates conda's versions to pip's, or to any version if pip cannot express them."""
    if found := re.fullmatch(r"(=*)(\d[\w.]*?)(\.?\*)?", written):
        # conda's single `=` matches by prefix.
        is_series = found[3] or (found[1] != "==" and not exact)
        written = f"=={found[2]}{'.*' if is_series else ''}"
    try:
        return SpecifierSet(re.sub(r"([<>]=?[\d.]+)\.\*", r"\1", written))
    except InvalidSpecifier:
        return SpecifierSet()
