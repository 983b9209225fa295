"""Compares the GPU code that `audit` finds in real libraries with what cuobjdump lists."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_check.programs import failure, run
from stackbuild.base.errors import InputError
from stackbuild.base.workers import CORES
from stackbuild.doctor.environment.interpreter import Interpreter
from stackbuild.model.check import Check
from stackbuild.verify.audit.fatbin import Targets, sort_architectures
from stackbuild.verify.audit.tree import file_tree
from stackbuild.verify.audit.verdict import gpu_libraries

_TOOLKIT = Path("/usr/local/cuda")
# Beside a framework's own folder: NVIDIA's wheels, and JAX's kernels.
_NEIGHBOURS = ("nvidia", "jax_plugins", "jax_cuda*")
_ENTRY = re.compile(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)")
_LIBRARY = re.compile(r".*\.so(\.\d+)*")


def binary_checks(
    pythons: Sequence[Interpreter], given: Sequence[Path], seconds: float
) -> Iterator[Check]:
    """Compares the given files and folders, or by default the frameworks' and the toolkit's."""
    search = os.pathsep.join([*os.get_exec_path(), str(_TOOLKIT / "bin")])
    if not (cuobjdump := shutil.which("cuobjdump", path=search)):
        yield Check("audit", "skipped", "this machine has no cuobjdump")
        return
    files = _libraries(given or _usual_folders(pythons))
    deadline, compared = time.monotonic() + seconds, 0
    with ThreadPoolExecutor(CORES) as pool:
        for check in filter(None, pool.map(lambda f: _compare(cuobjdump, f, deadline), files)):
            compared += 1
            yield check
    if not compared:
        yield Check("audit", "skipped", f"none of {len(files)} libraries holds GPU code")


def _usual_folders(pythons: Sequence[Interpreter]) -> list[Path]:
    own = [folder for python in pythons for folder in python.modules.values()]
    beside = [found for folder in own for name in _NEIGHBOURS for found in folder.parent.glob(name)]
    return [*own, *beside, _TOOLKIT / "lib64"]


def _libraries(roots: Sequence[Path]) -> list[Path]:
    paths = (path for root in dict.fromkeys(roots) for path in (root, *sorted(root.rglob("*"))))
    files = (path.resolve() for path in paths if _LIBRARY.fullmatch(path.name) and path.is_file())
    return list(dict.fromkeys(files))


def _compare(cuobjdump: str, file: Path, deadline: float) -> Check | None:
    """Returns None for a file in which neither finds GPU code."""
    name = f"audit: {file.name}"
    try:
        libraries = gpu_libraries(file_tree(file))
    except InputError:  # A linker script, or a 32-bit library.
        return None
    ours = libraries[0].targets if libraries else Targets()
    # With no option it prints each entry's header. --list-elf would call sm_100f sm_100.
    result = run([cuobjdump, "--all-fatbin", file], deadline - time.monotonic())
    if result.exit_code is None:
        return Check(name, "skipped", "the time for cuobjdump ran out") if ours else None
    if result.exit_code and "does not contain device code" not in result.stderr:
        return Check(name, "skipped", f"cuobjdump cannot read {file}:\n{failure(result)}")
    entries = _ENTRY.findall(result.stdout)
    theirs = Targets(
        sass=frozenset(target for kind, target in entries if kind == "elf"),
        ptx=frozenset(target for kind, target in entries if kind == "ptx"),
    )
    if ours != theirs:
        detail = f"{file}\naudit finds {_describe(ours)}\ncuobjdump finds {_describe(theirs)}"
        return Check(name, "failed", detail)
    return Check(name, "passed", f"both find {_describe(ours)}") if ours else None


def _describe(targets: Targets) -> str:
    sass, ptx = (" ".join(sort_architectures(a)) or "none" for a in (targets.sass, targets.ptx))
    return f"SASS {sass} and PTX {ptx}"
