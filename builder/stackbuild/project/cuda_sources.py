"""Find the signs that a project compiles CUDA code."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from stackbuild.base.files import can_read

_COMPILES = re.compile(
    rb"CUDAExtension|cpp_extension\.load|cpp_extension import[^\n]*\bload"
    rb"|\bnvcc(?:[\"']| +-(?!V|-version))"
)
_SCRIPTS = (".py", ".sh", "Makefile", "CMakeLists.txt")
_MOST_FILES = 20_000
_SCRIPT_HEAD = 1 << 17


def cuda_sources(root: Path) -> Iterator[str]:
    for file in islice(_own_files(root), _MOST_FILES):
        if file.suffix == ".cu" or (file.name.endswith(_SCRIPTS) and _calls_nvcc(file)):
            yield file.relative_to(root).as_posix()


def _own_files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        if "pyvenv.cfg" in names or "conda-meta" in subfolders:
            subfolders.clear()
        else:
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            yield from (Path(folder, name) for name in sorted(names))


def _calls_nvcc(file: Path) -> bool:
    if not can_read(file):
        return False
    with file.open("rb") as stream:
        return bool(_COMPILES.search(stream.read(_SCRIPT_HEAD)))
