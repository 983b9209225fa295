"""Finds an environment's Python, and runs the probe with it."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stackbuild.base.errors import InputError
from stackbuild.base.files import is_file

IMPORT_SECONDS = 120.0
"""A first import of TensorFlow takes a minute on a slow disk under a virus scanner."""

_START_SECONDS = 20.0
_KEPT_BYTES = 1 << 16
_PROBE = Path(__file__).with_name("probe.py")
_IN_A_FOLDER = (
    "bin/python",
    "bin/python3",
    "Scripts/python.exe",
    "python.exe",
    "python",
    "python3",
)
# What `conda activate` puts on PATH on Windows, where the DLLs of conda's packages are.
_CONDA_FOLDERS = (".", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts")


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    prefix: Path
    base_prefix: Path
    path: Sequence[Path]
    """Its sys.path."""
    library_path: Sequence[Path]
    """The folders of PATH on Windows, and of LD_LIBRARY_PATH elsewhere."""
    modules: Mapping[str, Path]
    """The folder that each framework would be imported from."""
    markers: Mapping[str, str]

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]

    @property
    def windows(self) -> bool:
        return self.markers["sys_platform"] == "win32"


@dataclass(frozen=True)
class ImportResult:
    imported: bool
    gpus: int | None
    """None if the framework did not say."""
    ending: str | None
    """How the process ended, if it failed."""
    output: str
    """The last part of its output."""


def find_interpreter(given: Path, modules: Sequence[str]) -> Interpreter:
    """Describes a Python, given its path, its environment's folder, or a name on PATH."""
    paths = (given, *(given / name for name in _IN_A_FOLDER), shutil.which(str(given)))
    if not (found := next((path for path in paths if path and is_file(path)), None)):
        raise _not_python(f"{given} is neither a Python nor a folder that has one.")
    # Not resolved, as a virtual environment's Python is a link to another.
    program = Path(found).absolute()
    facts, ending, output = _probe(program, ["describe", *modules], _START_SECONDS)
    if not facts:
        printed = " ".join(output.strip().rpartition("\n")[2].split())[:200] or "nothing"
        ending = ending or "gave no answer"
        raise _not_python(
            f"{program} is not a working Python 3.6 or later: it {ending}. It printed: {printed}"
        )
    return Interpreter(
        executable=program,
        prefix=Path(facts["prefix"]),
        base_prefix=Path(facts["base_prefix"]),
        path=[Path(folder) for folder in facts["path"] if folder],
        library_path=[Path(f.strip('"')) for f in facts["library_path"].split(os.pathsep) if f],
        modules={name: Path(folder) for name, folder in facts["modules"].items()},
        markers=facts["markers"],
    )


def try_import(python: Interpreter, module: str) -> ImportResult:
    arguments = ["import", module, str(IMPORT_SECONDS * 0.8)]
    answer, ending, output = _probe(python.executable, arguments, IMPORT_SECONDS)
    return ImportResult(answer is not None, (answer or {}).get("gpus"), ending, output)


def _probe(program: Path, arguments: list[str], seconds: float) -> tuple[Any, str | None, str]:
    """Runs probe.py, and returns its answer, how it failed, and its output."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        answer = Path(name, "answer.json")
        # A file, since a pipe stays open for as long as any child of the import lives.
        with Path(name, "output.txt").open("w+b") as output:
            try:
                code = subprocess.call(
                    [program, "-B", "-u", _PROBE, answer, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=name,
                    env=probe_variables(program, name) | {"CUDA_CACHE_DISABLE": "1"},
                    timeout=seconds,
                )
                ending = _ending(code)
            except subprocess.TimeoutExpired:
                ending = f"did not finish in {seconds:g} s"
            except OSError as error:
                raise _not_python(f"Cannot start {program}: {error.strerror}.") from None
            output.seek(max(0, output.seek(0, os.SEEK_END) - _KEPT_BYTES))
            text = output.read(_KEPT_BYTES).decode(errors="replace").replace("\r\n", "\n")
        written = answer.read_bytes() if answer.exists() else b""
        return json.loads(written) if written else None, ending, text


def probe_variables(program: Path, scratch: str) -> dict[str, str]:
    """Returns the user's variables, amended so that an import writes only to `scratch`."""
    variables = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "KERAS_HOME": scratch,  # Importing Keras writes its settings.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_CPP_MIN_LOG_LEVEL": "0",
    }
    if os.name == "nt" and (program.parent / "conda-meta").is_dir():
        folders = (str(program.parent / folder) for folder in _CONDA_FOLDERS)
        variables["PATH"] = os.pathsep.join([*folders, variables.get("PATH", "")])
    return variables


def _ending(code: int) -> str | None:
    if code < 0:
        return f"was killed by signal {-code}"
    # Windows gives a crash as a status such as 0xC0000005.
    return f"ended with exit code {f'0x{code:X}' if code > 255 else code}" if code else None


def _not_python(message: str) -> InputError:
    hint = 'Give its folder, or what `python -c "import sys; print(sys.executable)"` prints there.'
    return InputError("bad-python", message, hint)
