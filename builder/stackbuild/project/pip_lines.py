"""Lines meant for pip. One that a recipe would refuse is mended, or left out with the reason."""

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

from stackbuild.compat.frameworks import find_framework
from stackbuild.errors import InputError, StackbuildError
from stackbuild.net.mirrors import redact, require_trusted
from stackbuild.project.conda_specs import read_conda_spec
from stackbuild.project.model import Need, Project, merged, omitting
from stackbuild.recipe.document import Text
from stackbuild.recipe.model import NO_CUDA, PipRequirement
from stackbuild.recipe.requirements import Entry, entries_of, parse_requirement

_LONGEST_LINE = 2000
_BUILD_TAG = re.compile(r"(?<![a-z])(?:cpu|cu(?:da)?(\d{1,2})(\d))(?![a-z\d])")
_FRAMEWORK_INDEX = re.compile(
    r"/whl(/(lts/[\d.]+|nightly|test))?/(cu\d+|cpu|rocm|xpu|torch)|pytorch|jax[-_]releases"
)
_FROZEN_FILE = re.compile(r"([\w.-]+) *@ *file:\S+")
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
    words = re.split(r"\s+(?=-[fi]\s|--[a-z])", line.value)
    return [replace(line, value=word) for word in words]


def _read(entry: Entry) -> Project:
    line = entry.argument
    if entry.flag:
        return _option(entry.flag, line.value)
    project = _requirement(line)
    if entry.constraining:
        return replace(project, needs=(), sources=(), constraints=project.needs)
    return project


def _option(flag: str, value: str) -> Project:
    shown = f"{flag} {value}".strip()
    if flag not in ("-f", "--find-links", "-i", "--index-url", "--extra-index-url"):
        return omitting(shown, "an option of pip's that a recipe has no use for")
    if _FRAMEWORK_INDEX.search(value):
        root = re.match(r"https://[!-~]+/whl(?=/)", redact(value))
        left_out = omitting(shown, "the recipe's own keys choose the framework's build")
        return replace(left_out, cuda=_cuda_in(value), torch_index=root and root[0])
    if flag in ("-f", "--find-links"):
        return omitting(shown, "a recipe takes an index, or a wheel's own address or path")
    if flag == "--extra-index-url" and re.fullmatch(r"https?://[!-~]+", value):
        try:
            require_trusted(value)
        except (StackbuildError, ValueError):
            return omitting(shown, "an index needs an https:// address, to vouch for its hashes")
        return Project(indexes=(redact(value).rstrip("/"),), warnings=_login_warning(value))
    return omitting(shown, "a mirror belongs in pip's settings, and a private index in `index:`")


def _requirement(line: Text) -> Project:
    text = re.sub(r"git\+(git@[\w.-]+):", r"git+ssh://\1/", line.value)
    # `pip freeze` writes where conda built a package, and not its version.
    if frozen := _FROZEN_FILE.fullmatch(text):
        return Project(needs=(Need(canonicalize_name(frozen[1]), from_conda=True),))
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


def _named(requirement: Requirement) -> Project:
    clauses = []
    for clause in requirement.specifier:
        public = clause.version.partition("+")[0]
        with suppress(InvalidVersion):  # `===` takes any text
            Version(public.removesuffix(".*"))
            clauses.append(clause.operator[:2] + public)
    need = Need(
        requirement.name,
        SpecifierSet(",".join(clauses)),
        frozenset(requirement.extras),
        str(requirement.marker) if requirement.marker else None,
    )
    return Project(needs=(need,), cuda=_cuda_in(str(requirement.specifier)))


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
    return Project(sources=(source,), warnings=_login_warning(url))


def _wheel(filename: str) -> Project | None:
    """A wheel of a framework or for another system stands for its name and version."""
    try:
        name, version, _, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return None
    fits = any(tag.platform == "any" or re.search("linux.*x86_64", tag.platform) for tag in tags)
    if fits and not re.fullmatch(r"torch(vision|audio|text)?|tensorflow(-[cg]pu)?|jaxlib", name):
        return None
    return _named(Requirement(f"{name}=={version}"))


def _login_warning(url: str) -> tuple[str, ...]:
    if redact(url) == url or url.startswith("git+ssh://git@"):
        return ()
    return (f"{redact(url)} had a login or a query, which the recipe lacks. Use ~/.netrc.",)


def _cuda_in(text: str) -> str | None:
    tag = _BUILD_TAG.search(text)
    return tag and (f"{tag[1]}.{tag[2]}" if tag[1] else NO_CUDA)
