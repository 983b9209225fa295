"""Calls a build backend's PEP 517 hooks in a new virtual environment.

It runs from the work folder, where job.json describes the build and env/ holds the build tools.
It writes what the backend requires to requires.json. If the job provides all of that, it goes on
to build a wheel in dist/. A job that compiles sees the stack's own packages too.
"""

import email
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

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
    # A setup.py that calls pip then fails at once, and does not wait for a network.
    "PIP_NO_INDEX": "1",
    "USER": "builder",
    "USERNAME": "builder",
}
# Optional extensions are then left out, and needed ones fail at once.
NO_COMPILER = {
    "CC": "false",
    "CXX": "false",
    "DISTUTILS_USE_SDK": "1",  # Keeps setuptools from finding Visual Studio's.
}
FOLDERS = {"home": ("HOME", "USERPROFILE"), "tmp": ("TMPDIR", "TEMP", "TMP")}
JOB = json.loads((WORK / "job.json").read_text("utf-8"))
COMPILE = JOB["compile"]


def main() -> int:
    venv.create(str(WORK / "env"), system_site_packages=bool(COMPILE), symlinks=os.name != "nt")
    scripts = WORK / "env" / ("Scripts" if os.name == "nt" else "bin")
    environment = dict(os.environ, **ENVIRONMENT)
    environment["PATH"] = str(scripts) + os.pathsep + environment["PATH"]
    for folder, variables in FOLDERS.items():
        environment.update(dict.fromkeys(variables, str(WORK / folder)))

    environment.update(compiler_variables() if COMPILE else NO_COMPILER)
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


def compiler_variables() -> "dict[str, str]":
    given = {name: os.path.expandvars(value) for name, value in COMPILE["variables"].items()}
    jobs = given.get("MAX_JOBS") or str(job_count())
    variables = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs, "NVCC_THREADS": "1", **given}
    # Symbols make up most of a library, and hold the names of nvcc's temporary files.
    variables["LDFLAGS"] = given.get("LDFLAGS", "") + " -s"
    if "CUDA_HOME" in os.environ:
        folders = [os.environ["CUDA_HOME"] + folder for folder in ("/lib64", "/lib64/stubs")]
        variables["LIBRARY_PATH"] = ":".join(filter(None, [given.get("LIBRARY_PATH"), *folders]))
    return variables


def job_count() -> int:
    """Returns how many compilers fit the cores and the memory here, which may be a VM's."""
    fields = Path("/proc/meminfo").read_text().split()
    free = int(fields[fields.index("MemAvailable:") + 1]) << 10
    fitting: int = min(free, COMPILE["memory_limit"] or free) // COMPILE["memory_per_job"]
    return max(1, min(len(os.sched_getaffinity(0)), fitting))


def pretend_gpu(capability: str) -> None:
    """Makes PyTorch claim a GPU. Many a setup.py otherwise fails, or leaves its GPU code out."""
    importlib.import_module("setuptools")  # It must come before anything imports distutils.
    major, minor = map(int, capability.split("."))
    properties = SimpleNamespace(name="NVIDIA GPU", major=major, minor=minor)
    vars(importlib.import_module("torch.cuda")).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        get_device_capability=lambda device=None: (major, minor),
        get_device_properties=lambda device=None: properties,
        get_device_name=lambda device=None: properties.name,
    )


def write_metadata(backend: Any) -> None:
    """Writes a wheel that holds only the METADATA."""
    folder = WORK / "metadata"
    folder.mkdir()
    content = (
        folder / backend.prepare_metadata_for_build_wheel(str(folder)) / "METADATA"
    ).read_bytes()
    fields = email.message_from_bytes(content)
    stem = "-".join(re.sub(r"[^\w.+!]+", "_", fields[key]) for key in ("Name", "Version"))
    with zipfile.ZipFile(str(WORK / "dist" / (stem + "-py3-none-any.whl")), "w") as wheel:
        wheel.writestr(stem + ".dist-info/METADATA", content)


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
    if COMPILE and COMPILE["pretended_gpu"]:
        pretend_gpu(COMPILE["pretended_gpu"])
    module, _, attributes = JOB["backend"].partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    if hook != "build_wheel":
        required = getattr(backend, hook)(None) if hasattr(backend, hook) else []
        (WORK / "requires.json").write_text(json.dumps(list(map(str, required))), "utf-8")
    elif (
        COMPILE
        and COMPILE["only_metadata"]
        and hasattr(backend, "prepare_metadata_for_build_wheel")
    ):
        write_metadata(backend)
    else:
        backend.build_wheel(str(WORK / "dist"), None)


if __name__ == "__main__":
    if sys.argv[1:]:
        call_hook(sys.argv[1])
    else:
        sys.exit(main())
