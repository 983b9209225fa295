"""Parses pip's requirement lines, from a recipe's `pip:` list and the files that it includes."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stackbuild.base.files import read_text
from stackbuild.model.recipe import PipRequirement
from stackbuild.recipe.document import MAX_DEPTH, MAX_ITEMS, Text

SIZE_LIMIT = 2 << 20
_MAX_LENGTH = 4000
ARCHIVES = (".whl", ".tar.gz", ".tgz", ".zip")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)", re.DOTALL)
_HASH = re.compile(r"\s--hash[=\s]+(\S+)")
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_PATH = re.compile(r"(?P<path>.+?)(\[(?P<extras>[\w ,.-]*)\])?", re.DOTALL)


@dataclass
class Requirements:
    wanted: list[PipRequirement] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    hashed_constraints: list[PipRequirement] = field(default_factory=list)
    options: list[tuple[str, Text]] = field(default_factory=list)
    """pip's other flags, each with its value."""


@dataclass(frozen=True)
class PipLine:
    flag: str
    """pip's option, or empty for a requirement (editable or not)."""
    argument: Text
    constraining: bool
    hashes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _HashedLine(Text):
    """A line whose `--hash` options are kept apart, as there may be hundreds of them."""

    hashes: tuple[str, ...]


def read_requirements(lines: Iterable[Text]) -> Requirements:
    found = Requirements()
    for entry in expand_lines(lines):
        if entry.flag:
            found.options.append((entry.flag, entry.argument))
            continue
        requirement = replace(parse_requirement(entry.argument), hashes=entry.hashes)
        if entry.constraining:
            found.constraints.append(requirement.text)
            found.hashed_constraints += [requirement] if entry.hashes else []
        else:
            found.wanted.append(requirement)
    return found


def expand_lines(lines: Iterable[Text]) -> Iterator[PipLine]:
    """Yields the parsed lines, with each `-r` and `-c` replaced by the lines of its file."""
    included: set[tuple[Path, bool]] = set()
    numbers = count(1)

    def expand(line: Text, constraining: bool, depth: int) -> Iterator[PipLine]:
        if next(numbers) > MAX_ITEMS:
            problem = f"there are more than {MAX_ITEMS:,} requirements."
            raise line.error(problem, "Check that this is the file you meant.")
        line = _split_hashes(line)
        option = _OPTION.fullmatch(line.value)
        flag, value = option.groups() if option else ("", line.value)
        argument = Text(value.strip("\"'") if option else value, line.path, line.line)
        if flag in ("-r", "--requirement", "-c", "--constraint"):
            # Environment files often have `-r file:requirements.txt`, which pip once took.
            path = _existing(argument, re.sub(r"^file:(?!//)", "", argument.value))
            constraining = constraining or flag in ("-c", "--constraint")
            if depth == MAX_DEPTH:
                raise line.error(f"{flag} goes more than {MAX_DEPTH} deep.", "Merge some files.")
            if (path, constraining) not in included:
                included.add((path, constraining))
                for inner in read_lines(path):
                    yield from expand(inner, constraining, depth + 1)
        else:
            flag = "" if flag in ("-e", "--editable") else flag
            yield PipLine(flag, argument, constraining, line.hashes)

    for line in lines:
        yield from expand(line, constraining=False, depth=0)


def read_lines(path: Path) -> Iterator[Text]:
    """Yields a requirements file's logical lines, without comments."""
    pending: list[str] = []
    start = 1
    for number, line in enumerate([*read_text(path, limit=SIZE_LIMIT).splitlines(), ""], start=1):
        if "\0" in line:
            hint = "Save the file as UTF-8."
            raise Text(line, path, number).error("this is not text: it holds a NUL.", hint)
        start = start if pending else number
        code = re.sub(r"(^|\s)#.*", "", line).rstrip()
        pending.append(code.removesuffix("\\"))
        if code.endswith("\\"):
            continue
        if value := "".join(pending).strip():
            yield _split_hashes(Text(value, path, start))
        pending = []


def _split_hashes(line: Text) -> _HashedLine:
    if isinstance(line, _HashedLine):
        return line
    given = [value.strip("\"'").lower() for value in _HASH.findall(line.value)]
    hashes = tuple(value for value in given if re.fullmatch(r"sha256:[0-9a-f]+", value))
    if given and not hashes:
        hint = "Write it as --hash=sha256:HEX, which `pip hash FILE` prints."
        raise line.error("none of its --hash options is a sha256, which a lock needs.", hint)
    return _HashedLine(_HASH.sub("", line.value).strip(), line.path, line.line, hashes)


def parse_requirement(line: Text) -> PipRequirement:
    text = line.value
    if len(text) > _MAX_LENGTH or text.count("(") > MAX_DEPTH:
        problem = f"a requirement may have {_MAX_LENGTH:,} characters and {MAX_DEPTH} brackets."
        raise line.error(problem, "Give each requirement a line or an item of its own.")
    if _URL.match(text) and not re.search(r"\s", text):
        return PipRequirement(text)
    local = _PATH.fullmatch(text)
    if local and "://" not in text and _looks_like_a_path(local["path"]):
        extras = tuple(re.findall(r"[\w.-]+", local["extras"] or ""))
        return PipRequirement(text, path=_existing(line, local["path"]), extras=extras)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise line.error(
            f"`{text}` is not a pip requirement.",
            "Write it as pandas, pandas==1.3.5 or ./folder. Inside [ ], quote one with a comma.",
        ) from None
    requirement.name = canonicalize_name(requirement.name)
    return PipRequirement(str(requirement), requirement.name)


def _looks_like_a_path(text: str) -> bool:
    return (
        text.startswith(".") or text.lower().endswith(ARCHIVES) or bool(re.search(r"[/\\]", text))
    )


def _existing(line: Text, written: str) -> Path:
    if _URL.match(written):
        raise line.error(f"{written} is not a file here.", "Save it beside the recipe.")
    # Backslashes too, so that a recipe written on Windows builds in CI.
    path = Path(os.path.realpath(line.path.parent / written.replace("\\", "/")))
    if not os.path.exists(path):  # noqa: PTH110  # Path.exists raises if the name is too long.
        raise line.error(f"{path} does not exist.", f"Paths are relative to {line.path.name}.")
    return path
