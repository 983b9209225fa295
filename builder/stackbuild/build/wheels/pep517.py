"""Builds a wheel through its PEP 517 backend, with the first set of build tools that works."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path, PureWindowsPath

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from installer.utils import get_launcher_kind
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.zip import open_zip
from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import is_file, read_text
from stackbuild.base.holds import temporary_folder
from stackbuild.base.platforms import memory_limit
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.build import logs
from stackbuild.build.wheels.runner import Runner
from stackbuild.build.wheels.source import SourcePackage
from stackbuild.resolve.wheel_builder import BuildFailedError, Compilation, GetWheels

_WITH_PKG_RESOURCES = "setuptools<81"
_SCHEMES = ("https", "git+https")
_MAX_ROUNDS = 4
"""How often a backend may ask for more tools."""
TIME_LIMIT = 15 * 60
_COMPILE_TIME_LIMIT = 24 * 60 * 60
_FRONTEND = Path(__file__).with_name("inside") / "frontend.py"


class NoToolsError(BuildFailedError):
    """No versions of the build tools fit the requirements."""


class CompilerError(BuildFailedError):
    """A compiler rejected the code, so other build tools would not help."""


def build_wheel(
    runner: Runner,
    source: SourcePackage,
    get_wheels: GetWheels,
    day: date | None,
    into: Path,
    compilation: Compilation | None = None,
    reporter: Reporter | None = None,
) -> Path:
    """Builds with the tools released by `day`, and with the newest ones if those cannot do it."""

    def build(day: date | None, *extra: str) -> Path:
        requires = [*source.requires, *(compilation.tools if compilation else ()), *extra]
        for _ in range(_MAX_ROUNDS):
            tools = _get_tools(requires, source, get_wheels, runner.python, day)
            with temporary_folder() as work:
                _prepare(work, runner, source, requires, tools, compilation)
                result = _run_backend(
                    runner, source, requires, work, compilation, reporter or Reporter()
                )
                if isinstance(result, Path):
                    _check_wheel(result, source)
                    return Path(shutil.copyfile(result, into / result.name))
            requires += result
        raise BuildFailedError(source.label, "its build keeps asking for more tools.")

    failures: list[BuildFailedError] = []
    incomplete = None
    for last_day in dict.fromkeys([day, None]):
        try:
            wheel = build(last_day)
        except CompilerError:
            raise
        except BuildFailedError as failure:
            failures.append(failure)
            continue
        if incomplete and incomplete != wheel:
            incomplete.unlink()
        if not last_day or not _looks_incomplete(wheel, compilation):
            return wheel
        incomplete = wheel
    if "pkg_resources" in failures[-1].reason and not incomplete:
        try:
            return build(None, _WITH_PKG_RESOURCES)
        except BuildFailedError as failure:
            failures.append(failure)
    if incomplete:
        return incomplete
    # A build's own output explains more than a lack of other tools to try.
    raise min(reversed(failures), key=lambda failure: isinstance(failure, NoToolsError))


def _get_tools(
    requires: list[str], source: SourcePackage, get_wheels: GetWheels, python: str, day: date | None
) -> Sequence[Path]:
    wanted = list(dict.fromkeys(_parse_requirement(text, source) for text in requires))
    try:
        return get_wheels(wanted, python, day) if wanted else ()
    except StackbuildError as error:
        if error.code != "conflict":
            raise
        raise NoToolsError(source.label, f"no build tools fit. {error.message}") from None


def _parse_requirement(text: str, source: SourcePackage) -> str:
    """Normalises a requirement. It comes from the package, so it may not name a host's file."""
    with suppress(InvalidRequirement):
        requirement = Requirement(text.strip())
        if not requirement.url or requirement.url.split("://")[0] in _SCHEMES:
            return str(requirement)
    reason = f"its build requires {text!r:.200}, which is not a package of an index."
    raise BuildFailedError(source.label, reason)


def _prepare(
    work: Path,
    runner: Runner,
    source: SourcePackage,
    provided: Sequence[str],
    tools: Sequence[Path],
    compilation: Compilation | None,
) -> None:
    """Fills the work folder with all that inside/frontend.py reads."""
    work = work.resolve()
    project = f"source/{source.root.name}"  # versioneer can read the version in this name.
    shutil.copytree(source.root, work / project, symlinks=True)
    for folder in ("dist", "home", "tmp"):
        (work / folder).mkdir()
    _install_tools(tools, runner, work)
    job = {
        "project": f"{project}/{source.subdirectory}",
        "repository": project if source.has_repository else None,
        "backend": source.backend,
        "backend_path": source.backend_path,
        "provided": provided,
        "compile": compilation
        and {
            "variables": compilation.variables,
            "memory_per_job": compilation.memory << 30,
            "memory_limit": memory_limit(),
            "pretended_gpu": compilation.pretended_gpu,
            "only_metadata": compilation.only_metadata,
        },
    }
    (work / "job.json").write_text(json.dumps(job), "utf-8")
    shutil.copyfile(_FRONTEND, work / _FRONTEND.name)


def _run_backend(
    runner: Runner,
    source: SourcePackage,
    provided: Sequence[str],
    work: Path,
    compilation: Compilation | None,
    reporter: Reporter,
) -> Path | list[str]:
    """Returns the wheel, or the requirements that the backend asks for beyond those `provided`.

    Once build code has run in `work`, nothing more is written there and no link in it is followed.
    """
    work, seconds = work.resolve(), _COMPILE_TIME_LIMIT if compilation else TIME_LIMIT
    with temporary_folder() as folder:
        log = folder / "log"
        try:
            with log.open("wb", buffering=0) as file, logs.watching(log, source.label, reporter):
                exit_code = runner.run(["-I", _FRONTEND.name], work, file, seconds)
        except TimeoutError:
            raise StackbuildError(
                "build-timeout",
                f"The build of {source.label} was stopped after {seconds // 60} minutes.",
                "Use a release that has a wheel, or install it in a `run:` step.",
            ) from None
        last_lines = logs.summary(log)
        if exit_code:
            kind = (
                CompilerError
                if compilation and logs.first_compiler_error(log)
                else BuildFailedError
            )
            failure = kind(source.label, last_lines or "its build failed with no message.")
            if compilation:
                failure.hint += f"\n{logs.keep(log, source.label, load_settings())}"
            raise failure
    if missing := [text for text in _read_requires(work / "requires.json") if text not in provided]:
        return missing
    wheels = list(filter(_is_plain_file, work.glob("dist/*.whl")))
    if len(wheels) != 1:
        raise BuildFailedError(source.label, f"its build left {len(wheels)} wheels.{last_lines}")
    return wheels[0]


def _install_tools(tools: Sequence[Path], runner: Runner, work: Path) -> None:
    env, seen_as = work / "env", runner.path_of(work) / "env"
    is_windows = isinstance(seen_as, PureWindowsPath)
    site = env / ("Lib" if is_windows else f"lib/python{runner.python}") / "site-packages"
    scripts, python = ("Scripts", "python.exe") if is_windows else ("bin", "python")
    folders = {"purelib": site, "platlib": site, "scripts": env / scripts, "data": env}
    destination = SchemeDictionaryDestination(
        {key: str(folder) for key, folder in (folders | {"headers": env / "include"}).items()},
        interpreter=str(seen_as / scripts / python),
        script_kind=get_launcher_kind() if is_windows else "posix",
        overwrite_existing=True,
    )
    for wheel in tools:
        with translate_archive_errors(wheel.name), open_zip(wheel) as archive:
            installer.install(WheelFile(archive), destination, additional_metadata={})


def _read_requires(answer: Path) -> list[str]:
    try:
        listed = json.loads(read_text(answer, limit=1 << 20)) if _is_plain_file(answer) else []
        return list(map(str, listed))
    except (ValueError, TypeError, RecursionError):  # The build has overwritten the file.
        return []


def _is_plain_file(path: Path) -> bool:
    return not path.is_symlink() and not path.parent.is_symlink() and is_file(path)


def _check_wheel(wheel: Path, source: SourcePackage) -> None:
    """Raises unless the wheel has its source's name and version, which old tools may get wrong."""
    try:
        name, version, _, _ = parse_wheel_filename(wheel.name)
    except InvalidWheelFilename:
        raise BuildFailedError(source.label, f"its build gave {wheel.name!r}.") from None
    if name == "unknown" or (source.name and name != canonicalize_name(str(source.name))):
        raise BuildFailedError(source.label, f"its build gave {wheel.name}, under a wrong name.")
    with suppress(InvalidVersion):
        if Version(version.public) != Version(Version(str(source.version)).public):
            reason = f"its build gave {wheel.name}, and not version {source.version}."
            raise BuildFailedError(source.label, reason)


def _looks_incomplete(wheel: Path, compilation: Compilation | None) -> bool:
    """Returns whether the wheel has no version or no files, which newer tools might find."""
    with translate_archive_errors(wheel.name), open_zip(wheel) as archive:
        is_empty = all(".dist-info/" in path for path in archive.namelist())
    should_have_files = not (compilation and compilation.only_metadata)
    return (is_empty and should_have_files) or parse_wheel_filename(wheel.name)[1] == Version("0")
