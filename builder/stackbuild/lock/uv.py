"""Running uv, cut off from the host's settings. All reading of uv's messages is here."""

import json
import re
import subprocess
import sys
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from packaging.pylock import Package, Pylock
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from stackbuild import toml
from stackbuild.errors import InputError, StackbuildError
from stackbuild.lock.indexes import Indexes
from stackbuild.lock.target import GLIBC_MINOR
from stackbuild.net.link import environment_for_programs
from stackbuild.net.mirrors import VARIABLES, redact
from stackbuild.settings_file import named

Solution = dict[str, Package]

_HOST_SETTINGS = ("UV_", "PIP_", "PYTHON", "VIRTUAL_ENV", "CONDA_", "RUST_LOG")
_BUILD_ENVIRONMENT = {
    "SOURCE_DATE_EPOCH": "315532800",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",  # Many a setup.py reads its README in the default encoding.
    # Without a compiler, optional extensions are left out and needed ones fail at once.
    "CC": "false",
    "CXX": "false",
    "DISTUTILS_USE_SDK": "1",  # Keeps setuptools from finding Visual Studio's.
}
_NETWORK = re.compile(r"Failed to fetch|Request failed|error sending request|401 Unauthorized")
_BUILD_FAILED = re.compile(r"Failed to (?:download and )?build `([\w.-]+)")
_BOUND = r"(?:[<>]=?|[=!~]=)[0-9](?:[\w.+!*]*[\w*])?"
_RANGE = re.compile(
    rf"(?<![\w.-])([A-Za-z0-9][\w.-]*)(?:\[\S*\]|\{{[^}}]*\}})?({_BOUND}(?:, ?{_BOUND})*)"
)


@dataclass(frozen=True)
class Problem:
    python: str
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Names whose requirements are ignored wherever they appear."""
    wheels_only: tuple[str, ...] = ()
    preferred: Mapping[str, str] = field(default_factory=dict)
    as_of: date | None = None
    later: Mapping[str, date | None] = field(default_factory=dict)
    """Names with a last day of their own. None is no limit."""


class ConflictError(InputError):
    """No set of versions fits."""

    def __init__(self, explanation: str) -> None:
        super().__init__(
            "conflict",
            "These Python packages cannot be installed together:\n"
            + textwrap.indent(explanation, "  "),
            "Loosen or remove one of them, or choose another release of the framework.",
        )
        self.explanation = explanation

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", self.explanation))

    def ranges(self) -> list[tuple[str, SpecifierSet]]:
        """The names and version ranges that take part."""
        found: list[tuple[str, SpecifierSet]] = []
        for name, bounds in _RANGE.findall(self.explanation):
            with suppress(InvalidSpecifier):  # uv also writes bounds such as >1.0+cu113
                found.append((canonicalize_name(name), SpecifierSet(bounds)))
        return found


class NotPureError(InputError):
    """A source package gave no wheel that the assembler can take."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            "needs-compiler",
            f"{name} has no wheel for this stack, and cannot be built as pure Python: {reason}",
            "Take it from conda-forge with `conda:`, or compile it in a `run:` step.",
        )
        self.name = name


class Uv:
    def __init__(self, indexes: Indexes, cache: Path, work: Path) -> None:
        self._work = work
        self._cache = cache / "uv"
        self._environment = {
            name: value
            for name, value in environment_for_programs(work).items()
            if not name.upper().startswith(_HOST_SETTINGS)
        }
        self._environment |= _BUILD_ENVIRONMENT | {"UV_NO_WRAP": "1"}
        # A file keeps credentials off the command line, and can exempt one index from the period.
        config = ['index-strategy = "unsafe-first-match"']
        if indexes.extra:
            config += ["[[index]]", f"url = {json.dumps(indexes.extra)}", "exclude-newer = false"]
        config += ["[[index]]", f"url = {json.dumps(indexes.pypi)}", "default = true"]
        # Some mirrors send no cache headers, and uv would rebuild their sdists on every run.
        config.append('cache-control = { files = "max-age=600" }')
        self._config = self._write("uv.toml", config)

    def solve(self, problem: Problem) -> Solution:
        # uv keeps the versions that it finds in its output file, where it can.
        preferred = ", ".join(
            f'{{name = "{name}", version = "{version}"}}'
            for name, version in problem.preferred.items()
        )
        output = self._write(
            "pylock.toml",
            ['lock-version = "1.0"', 'created-by = "stackbuild"', f"packages = [{preferred}]"],
        )
        arguments = [
            *("pip", "compile", self._write("requirements.in", list(problem.requirements))),
            f"--constraints={self._write('constraints.txt', list(problem.constraints))}",
            f"--excludes={self._write('excludes.txt', list(problem.excluded))}",
            f"--output-file={output}",
            f"--python-version={problem.python}",
            f"--python-platform=x86_64-manylinux_2_{GLIBC_MINOR}",
            *(f"--only-binary={name}" for name in problem.wheels_only),
        ]
        if problem.as_of:
            arguments.append(f"--exclude-newer={_cutoff(problem.as_of)}")
            for name, day in problem.later.items():
                arguments.append(f"--exclude-newer-package={name}={_cutoff(day)}")
        succeeded, log = self._run(arguments)
        if "is missing an upload date" in log:
            raise StackbuildError(
                "no-upload-dates",
                "The Python package mirror gives no upload dates, so dependencies cannot be"
                f" held to the framework's period, which ends on {problem.as_of}.",
                f"Name a mirror that has them in {named(VARIABLES['pypi'])}, or set `as-of:`"
                " to today to take the newest versions. Existing locks still build.",
            )
        if not succeeded:
            raise _solve_failure(log)
        solved = Pylock.from_dict(toml.loads((self._work / output).read_text(encoding="utf-8")))
        return {package.name: package for package in solved.packages}

    def build(self, source: Path, name: str, folder: Path) -> Path:
        """The wheel of an sdist or a project, left in `folder`."""
        succeeded, log = self._run(["build", "--wheel", f"--out-dir={folder}", str(source)])
        if not succeeded:
            raise _network_failure(log) or NotPureError(name, _last_words(log))
        return next(folder.glob("*.whl"))

    def _write(self, name: str, lines: list[str]) -> str:
        (self._work / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        return name

    def _run(self, arguments: list[str]) -> tuple[bool, str]:
        finished = subprocess.run(
            [
                find_uv_bin(),
                *arguments,
                "--no-config",
                f"--config-file={self._config}",
                f"--cache-dir={self._cache}",
                f"--python={sys.executable}",
                "--no-python-downloads",
                "--no-sources",
                "--system-certs",
                "--color=never",
                "--preview-features=index-exclude-newer",
            ],
            cwd=self._work,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        return finished.returncode == 0, redact(finished.stderr)


def _cutoff(day: date | None) -> str:
    """A bare date would end in the host's time zone."""
    return f"{day}T23:59:59.999Z" if day else "false"


def _solve_failure(log: str) -> StackbuildError:
    log = re.sub(r" @ file://\S+[^\s,.`]", "", log[max(log.find("error: "), 0) :])
    if failure := _network_failure(log):
        return failure
    if build := _BUILD_FAILED.search(log):
        return NotPureError(canonicalize_name(build[1]), _last_words(log))
    if "No solution found" in log:
        # uv's hints speak of its own options.
        reasons = log.partition("cause: ")[2].partition("\nhint:")[0]
        return ConflictError(re.sub(r"(?m)^ {9}", "", reasons).strip())
    return InputError(
        "bad-requirement",
        f"The Python packages could not be resolved: {_last_words(log)}",
        "Check the entries under `pip:`.",
    )


def _network_failure(log: str) -> StackbuildError | None:
    if not _NETWORK.search(log):
        return None
    return StackbuildError(
        "network",
        f"The Python package index stopped answering: {_last_words(log)}",
        "Check the network and the index's credentials, then run this again.",
    )


def _last_words(log: str) -> str:
    lines = [line.strip() for line in log.partition("\nhint:")[0].splitlines() if line.strip()]
    return "".join(f"\n  {line[:200]}" for line in lines[-10:])
