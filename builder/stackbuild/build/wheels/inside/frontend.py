"""Calls a build backend's PEP 517 hooks in a new virtual environment.

It runs from the work folder, where job.json describes the build and env/ holds the build tools.
It writes what the backend requires to requires.json. If the job provides all of that, it goes on
to build a wheel in dist/.
"""
# ruff: noqa: UP

import importlib
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

SCRIPT = Path(__file__).resolve()
WORK = SCRIPT.parent
ENVIRONMENT = {
    "SOURCE_DATE_EPOCH": "315532800",
    "PYTHONHASHSEED": "0",
    # Many a setup.py reads its README in the default encoding.
    "PYTHONUTF8": "1",
    "LANG": "C.UTF-8",
    # Keeps the log in order, so that it ends with the error.
    "PYTHONUNBUFFERED": "1",
    # Without a compiler, optional extensions are left out and needed ones fail at once.
    "CC": "false",
    "CXX": "false",
    "DISTUTILS_USE_SDK": "1",  # Keeps setuptools from finding Visual Studio's.
    # A setup.py that calls pip then fails at once, and does not wait for a network.
    "PIP_NO_INDEX": "1",
    "USER": "builder",
    "USERNAME": "builder",
}
FOLDERS = {"home": ("HOME", "USERPROFILE"), "tmp": ("TMPDIR", "TEMP", "TMP")}
JOB = json.loads((WORK / "job.json").read_text("utf-8"))


def main() -> int:
    venv.create(str(WORK / "env"), symlinks=os.name != "nt")
    scripts = WORK / "env" / ("Scripts" if os.name == "nt" else "bin")
    environment = dict(os.environ, **ENVIRONMENT)
    environment["PATH"] = str(scripts) + os.pathsep + environment["PATH"]
    for folder, variables in FOLDERS.items():
        environment.update(dict.fromkeys(variables, str(WORK / folder)))

    if JOB["repository"] and shutil.which("git"):
        ignore_lfs_files(WORK / JOB["repository"], environment)

    def call(hook: str) -> int:
        command = [str(scripts / "python"), str(SCRIPT), hook]
        return subprocess.call(command, cwd=str(WORK / JOB["project"]), env=environment)

    status = call("get_requires_for_build_wheel")
    if status == 0:
        required = json.loads((WORK / "requires.json").read_text("utf-8"))
        if set(required) <= set(JOB["provided"]):
            status = call("build_wheel")
    return 1 if status else 0


def ignore_lfs_files(repository: Path, environment: "dict[str, str]") -> None:
    """Keeps git, which has no LFS here, from taking those files for changes in the version."""
    git = ["git", "-C", str(repository)]
    listing = [*git, "ls-files", "-z", ":(attr:filter=lfs)"]
    files = subprocess.run(listing, env=environment, stdout=subprocess.PIPE).stdout
    marking = [*git, "update-index", "--assume-unchanged", "-z", "--stdin"]
    subprocess.run(marking, env=environment, input=files)


def call_hook(hook: str) -> None:
    # This also takes the script's own folder off the path.
    sys.path[:1] = [str(Path(folder).resolve()) for folder in JOB["backend_path"]]
    del sys.argv[1:]
    module, _, attributes = JOB["backend"].partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if hook == "build_wheel":
        backend.build_wheel(str(WORK / "dist"), None)
    else:
        required = getattr(backend, hook)(None) if hasattr(backend, hook) else []
        (WORK / "requires.json").write_text(json.dumps(list(map(str, required))), "utf-8")


if __name__ == "__main__":
    if sys.argv[1:]:
        call_hook(sys.argv[1])
    else:
        sys.exit(main())
