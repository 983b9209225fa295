"""Lines meant for pip. One that a recipe would refuse is mended, or left out with the reason."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from stackbuild.base.errors import InputError
from stackbuild.base.masking import redact
from stackbuild.compat.frameworks import find_framework
from stackbuild.model.recipe import PipRequirement
from stackbuild.project.conda_specs import read_conda_spec
from stackbuild.project.model import Need, Project, merged, omitting
from stackbuild.project.pip_options import cuda_in, local_path, login_warning, read_option
from stackbuild.recipe.document import Text
from stackbuild.recipe.requirements import Entry, entries_of, parse_requirement

_LONGEST_LINE = 2000
_AT_FILE = re.compile(r"([\w.-]+)(\[[\w ,.-]*\])? *@ *((?:file:|\{root:uri\})\S*)")
# `pip freeze` gives these in place of a version, for what conda or Poetry installed.
_INSTALLERS_FOLDER = re.compile(r"_\d+/work\b|conda-bld|feedstock_root|/croot|pypoetry/artifacts")
_TAG_OF_A_BUILD = re.compile(r"cpu|cu(da)?\d|rocm|xpu|pt\d|torch|mkl|computecanada")
_PIP_INSTALL = re.compile(r"[!%]?(?:python3? -m )?pip3? install +(.*)")
_NOT_A_REQUIREMENT = "not a requirement"


def read_pip_lines(lines: Iterable[Text]) -> Project:
    entries = entries_of(word for line in lines for word in _arguments(line))
    return merged(replace(_read(entry), files=(entry.argument.path,)) for entry in entries)


def _arguments(line: Text) -> list[Text]:
    """People paste whole commands, and put pip's options after a requirement."""
    if len(line.value) > _LONGEST_LINE:
        hint = "Check that this is the file you meant."
        raise line.error(f"the line is over {_LONGEST_LINE} characters.", hint, "bad-project")
    if command := _PIP_INSTALL.fullmatch(line.value):
        words = re.findall(r"(?:-[rcefi]|--[\w-]+-(?:url|links)) +\S+|\S+", command[1])
        return [replace(line, value=word.strip("\"'")) for word in words]
    words = re.split(r"\s+(?=-[fi]\s|--(?!hash)[a-z])", line.value)
    return [replace(line, value=word) for word in words]


def _read(entry: Entry) -> Project:
    line = entry.argument
    if entry.flag:
        return read_option(entry.flag, line)
    project = _requirement(line)
    if entry.hashes:
        project = _with_hashes(project, entry)
    if entry.constraining:
        return replace(project, needs=(), sources=(), constraints=project.needs)
    return project


def _with_hashes(project: Project, entry: Entry) -> Project:
    text = entry.argument.value
    # The hashes are those of one build, and its tag or its file name has been dropped.
    kept = "".join(map(str, project.needs))
    if kept and "+" not in kept and re.search(r"\d\+\w|\.whl\b", text):
        warning = f"The hashes of {redact(text)} are left out, as the stack gets another file."
        return replace(project, warnings=(*project.warnings, warning))
    return replace(
        project,
        needs=tuple(replace(need, hashes=entry.hashes) for need in project.needs),
        sources=tuple(replace(source, hashes=entry.hashes) for source in project.sources),
    )


def _requirement(line: Text) -> Project:
    text = re.sub(r"git\+(git@[\w.-]+):", r"git+ssh://\1/", line.value)
    if at_file := _AT_FILE.fullmatch(text):
        return _at_file(line, canonicalize_name(at_file[1]), at_file[2] or "", at_file[3])
    if "://" in text and (project := read_conda_spec(text)):
        return project
    try:
        parsed = parse_requirement(replace(line, value=text))
    except InputError:
        if project := read_conda_spec(text):
            return project
        is_path = re.match(r"\.*[/\\]|[A-Za-z]:[/\\]", text)
        return omitting(text, "no such path here" if is_path else _NOT_A_REQUIREMENT)
    if parsed.path:
        return _wheel(parsed.path.name) or Project(sources=(parsed,))
    if not parsed.name:
        return _address(text)
    requirement = Requirement(parsed.text)
    if requirement.url:
        return _address(requirement.url, requirement)
    if requirement.name == "python":
        return read_conda_spec(f"python{requirement.specifier}") or Project()
    return _named(requirement)


def _at_file(line: Text, name: str, extras: str, address: str) -> Project:
    if _INSTALLERS_FOLDER.search(address) or find_framework(name):
        return Project(needs=(Need(name, from_conda=True),))
    path = local_path(address.partition("#")[0], line.path)
    if project := _wheel(path.name):
        return project
    if not os.path.exists(path):  # noqa: PTH110  # Path.exists raises if the name is too long.
        return omitting(line.value, "no such path here")
    found = _requirement(replace(line, value=f"{path.resolve()}{extras}"))
    return replace(found, sources=tuple(replace(source, name=name) for source in found.sources))


def _named(requirement: Requirement) -> Project:
    clauses = []
    for clause in requirement.specifier:
        public, _, tag = clause.version.partition("+")
        # Any other tag marks someone's own version of the package, which PyPI's is not.
        is_of_build = find_framework(requirement.name) or _TAG_OF_A_BUILD.match(tag)
        version = public if is_of_build else clause.version
        with suppress(InvalidVersion):  # `===` takes any text
            Version(version.removesuffix(".*"))
            clauses.append(clause.operator[:2] + version)
    need = Need(
        requirement.name,
        SpecifierSet(",".join(clauses)),
        frozenset(requirement.extras),
        str(requirement.marker) if requirement.marker else None,
    )
    return Project(needs=(need,), cuda=cuda_in(str(requirement.specifier)))


def _address(url: str, named: Requirement | None = None) -> Project:
    if not re.match(r"(git\+(https?|ssh|git|file)|https?)://", url):
        return omitting(url, "only git repositories and web addresses can be locked")
    try:
        filename = PurePosixPath(unquote(urlsplit(redact(url)).path)).name
    except ValueError:
        return omitting(url, _NOT_A_REQUIREMENT)
    if project := _wheel(filename):
        return project
    # Locks take nothing over plain git:// or http://, which the big hosts have turned off too.
    clean = re.sub(r"^git\+(git|http)://", "git+https://", redact(url))
    if url.startswith("git+ssh://git@"):  # Every user's name there, and no secret.
        clean = clean.replace("://", "://git@", 1)
    egg = re.search(r"[#&]egg=([A-Za-z0-9][\w.-]*)", url)
    guessed = egg[1] if egg else re.split(r"\.git\b|@", filename)[0]
    name = canonicalize_name(named.name if named else guessed)
    if find_framework(name):
        return replace(omitting(url, "a stack has a release of its framework"), needs=(Need(name),))
    if named:
        named.url = clean
    source = PipRequirement(str(named) if named else clean, name)
    return Project(sources=(source,), warnings=login_warning(url))


def _wheel(filename: str) -> Project | None:
    """Reads a framework's wheel as its name and version, and leaves out one for another system."""
    try:
        name, version, _, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    if re.fullmatch(r"torch(vision|audio|text)?|tensorflow(-[cg]pu)?|jaxlib", name):
        return _named(Requirement(f"{name}=={version}"))
    if any(tag.platform == "any" or re.search("linux.*x86_64", tag.platform) for tag in tags):
        return None
    # PyPI's project of that name may be a stranger's.
    return omitting(filename, f"for another system: add {name} under `pip:` if PyPI's is the same")
