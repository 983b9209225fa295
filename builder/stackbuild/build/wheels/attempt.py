"""Runs a build once, in a new work folder with one set of build tools.

Once build code has run in a folder, nothing more is written there and no link in it is followed.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile
from installer.utils import get_launcher_kind

from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.zip import open_zip
from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import is_file, read_text
from stackbuild.build.wheels.runner import Runner
from stackbuild.build.wheels.source import SourcePackage
from stackbuild.resolve.wheel_builder import BuildFailedError

TIME_LIMIT = 15 * 60
_FRONTEND = Path(__file__).with_name("inside") / "frontend.py"
_LOG_TAIL = 16 << 10


def run_build(
    runner: Runner,
    source: SourcePackage,
    provided: Sequence[str],
    tools: Sequence[Path],
    work: Path,
) -> Path | list[str]:
    """Returns the wheel, or the requirements that the backend asks for beyond those `provided`."""
    work = work.resolve()
    project = f"source/{source.root.name}"  # versioneer can read the version in this name.
    shutil.copytree(source.root, work / project, symlinks=True)
    for folder in ("dist", "home", "tmp"):
        (work / folder).mkdir()
    _install(tools, runner, work)
    job = {
        "project": f"{project}/{source.subdirectory}",
        "repository": project if source.has_repository else None,
        "backend": source.backend,
        "backend_path": source.backend_path,
        "provided": provided,
    }
    (work / "job.json").write_text(json.dumps(job), "utf-8")
    shutil.copyfile(_FRONTEND, work / _FRONTEND.name)

    try:
        exit_code, last_lines = run_python(runner, [_FRONTEND.name], work, TIME_LIMIT)
    except TimeoutError:
        raise StackbuildError(
            "build-timeout",
            f"The build of {source.label} was stopped after {TIME_LIMIT // 60} minutes.",
            "Use a release that has a wheel, or install it in a `run:` step.",
        ) from None
    if exit_code:
        raise BuildFailedError(source.label, last_lines or "its build failed with no message.")
    if missing := [text for text in _required(work / "requires.json") if text not in provided]:
        return missing
    wheels = list(filter(_is_plain_file, work.glob("dist/*.whl")))
    if len(wheels) != 1:
        raise BuildFailedError(source.label, f"its build left {len(wheels)} wheels.{last_lines}")
    return wheels[0]


def run_python(
    runner: Runner, arguments: Sequence[str], work: Path, seconds: float
) -> tuple[int, str]:
    """Returns the exit code, and the last lines of the output in a form that is safe to print."""
    with tempfile.TemporaryFile() as log:
        exit_code = runner.run(["-I", *arguments], work, log, seconds)
        log.seek(max(log.seek(0, 2) - _LOG_TAIL, 0))
        text = log.read().decode(errors="replace")
    text = re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return exit_code, "".join(f"\n  {line[:200]}" for line in lines[-10:])


def _install(tools: Sequence[Path], runner: Runner, work: Path) -> None:
    """Installs the build tools where the virtual environment will be."""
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


def _required(answer: Path) -> list[str]:
    try:
        listed = json.loads(read_text(answer, limit=1 << 20)) if _is_plain_file(answer) else []
        return list(map(str, listed))
    except (ValueError, TypeError, RecursionError):  # The build has overwritten the file.
        return []


def _is_plain_file(path: Path) -> bool:
    """Returns whether this is a regular file that is reached through no link."""
    return not path.is_symlink() and not path.parent.is_symlink() and is_file(path)
