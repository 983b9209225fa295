"""Finds the libraries that a framework loads, the way the system's loader would."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.base.versions import in_ranges
from stackbuild.compat.cuda import dll_name, is_known_toolkit, sonames
from stackbuild.doctor.environment.install import Install
from stackbuild.doctor.environment.interpreter import Interpreter
from stackbuild.doctor.environment.pe import linked_dlls
from stackbuild.verify.audit.elf import Binary, read_binary
from stackbuild.verify.audit.loader import expand_search_path
from stackbuild.verify.audit.rules import framework_of, is_listed, optional_for
from stackbuild.verify.audit.tree import Tree

VISUAL_CPP = re.compile(r"(msvcp|vcruntime|vcomp)1\d\d\w*\.dll", re.IGNORECASE)

_NVIDIA = re.compile(r"lib(cu(?!rl|ps)|nv|nccl)|cu\w+64_|nv(rtc|jitlink|toolsext)", re.IGNORECASE)
# Each framework's binaries that use CUDA, relative to site-packages.
_BINARIES = {
    "tensorflow": (
        "tensorflow*/libtensorflow_*",
        "tensorflow*/python/_pywrap_tensorflow_internal.*",
    ),
    "torch": ("torch/lib/*torch*", "torch/lib/*c10*"),
    "jax": ("jax_plugins/*/*.so", "jaxlib/xla_extension.*"),
    "onnxruntime": ("onnxruntime/capi/*providers_cuda*", "onnxruntime/capi/*pybind11_state*"),
}
# The releases that load NVIDIA's wheels by their paths. ONNX Runtime does so in preload_dlls().
_PRELOADING = {"torch": "1.13..", "jax": "..", "onnxruntime": "1.21.."}
SYSTEM_FOLDERS = (
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/usr/lib",
)
TOOLKITS = "usr/local/cuda*/lib64"

_LDCONFIG_SECONDS = 5
_LIBRARY = re.compile(r"(\w+?)(?:\.so\.[\d.]+|64_[\d_]+\.dll)$")
_CUDNN_PART = re.compile(r"#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d+)")


@dataclass(frozen=True)
class Needs:
    """The libraries that a binary loads, and the folders that it adds to the search."""

    names: Sequence[str]
    before: Sequence[Path]
    """Searched before PATH or LD_LIBRARY_PATH."""
    after: Sequence[Path]
    """Searched after that, and before the system's folders."""
    binaries: Tree
    """The framework's own binaries, on Linux."""


def read_needs(install: Install) -> Needs:
    python, site, name = install.env.python, install.folder.parent, install.framework.name
    files = sorted(f for pattern in _BINARIES[name] for f in site.glob(pattern) if f.is_file())
    needs = (_on_windows if python.windows else _on_linux)(install, python, files)
    preloads = install.release and in_ranges(install.release, _PRELOADING.get(name, ""))
    return replace(
        needs,
        names=[*dict.fromkeys(needs.names)],
        after=[*needs.after, *(_nvidia_wheel_folders(python) if preloads else ())],
    )


def _needs_of_library(path: Path, loader: Needs) -> Needs:
    """Returns the needs of a Linux library. It inherits an RPATH only if it has no RUNPATH."""
    binary, place = _elf(path) or Binary(), path.as_posix()
    rpath = [*map(Path, expand_search_path(binary.rpath, place)), *loader.before]
    before = [] if binary.runpath else rpath
    after = [*map(Path, expand_search_path(binary.runpath, place)), *loader.after]
    return Needs([*filter(_is_required_cuda, binary.needed)], before, after, Tree())


def _nvidia_wheel_folders(python: Interpreter) -> list[Path]:
    patterns = ("nvidia/*/bin", "nvidia/*/bin/x86_64") if python.windows else ("nvidia/*/lib",)
    return [found for site in python.path for p in patterns for found in sorted(site.glob(p))]


def _on_linux(install: Install, python: Interpreter, files: Sequence[Path]) -> Needs:
    read = ((file.resolve(), _elf(file)) for file in files)
    binaries = {file.as_posix(): binary for file, binary in read if binary}
    before = [
        f for p, b in binaries.items() if not b.runpath for f in expand_search_path(b.rpath, p)
    ]
    after = [f for p, b in binaries.items() for f in expand_search_path(b.runpath, p)]
    # Conda's Python has its `lib` as an RPATH, which serves any library that has no RUNPATH.
    program = python.executable.resolve()
    if not after and (own := _elf(program)) and not own.runpath:
        before += expand_search_path(own.rpath, program.as_posix())
    linked = [
        name for binary in binaries.values() for name in binary.needed if _is_required_cuda(name)
    ]
    tree = Tree({path: binary for path, binary in binaries.items() if framework_of(path)})
    return Needs([*linked, *_opened(install)], [*map(Path, before)], [*map(Path, after)], tree)


def _on_windows(install: Install, python: Interpreter, files: Sequence[Path]) -> Needs:
    """Follows Microsoft's DLL search order, with the folders that PyTorch's __init__.py adds."""
    linked = []
    for file in files:
        with file.open("rb") as stream:
            linked += linked_dlls(stream)
    names = [name for name in linked if _is_required_cuda(name) or VISUAL_CPP.fullmatch(name)]
    before = [*dict.fromkeys(file.parent for file in files)]
    if install.framework.name == "torch":
        before.append(python.prefix / "Library" / "bin")
    before.append(python.base_prefix)
    if windows := os.environ.get("SYSTEMROOT"):
        before += [Path(windows, "System32"), Path(windows)]
    return Needs([*names, *filter(None, map(dll_name, _opened(install)))], before, (), Tree())


def _opened(install: Install) -> Iterator[str]:
    """Yields the names that TensorFlow and JAX build at run time, which no header lists."""
    cuda, framework = install.cuda, install.framework
    is_dynamic = framework.name in ("tensorflow", "jax")
    if is_dynamic and cuda and install.cudnn and is_known_toolkit(cuda):
        earlier = [b for b in framework.builds if b.cuda and in_ranges(cuda, f"{b.cuda}..")]
        if like := install.build or next(reversed(earlier), None):
            asked = sonames(replace(like, cuda=cuda, cudnn=install.cudnn), cuda)
            yield from (name for name in asked if is_listed(name, "opened"))


def _is_required_cuda(name: str) -> bool:
    is_optional = is_listed(name, "driver") or optional_for(name, "libraries")
    return bool(_NVIDIA.match(name)) and not is_optional


def _elf(path: Path) -> Binary | None:
    with path.open("rb", buffering=0) as file:
        return read_binary(file, strings=False)


@dataclass(frozen=True)
class Library:
    name: str
    found: Path | None
    """The copy that is loaded."""
    hidden: Sequence[Path]
    """Other copies, later in the search."""
    elsewhere: Sequence[Path]
    """Copies that the search does not reach."""
    other_versions: Sequence[Path]
    """Files that the loader skips, such as cusolver64_10.dll for cusolver64_11.dll."""


def search(needs: Needs, python: Interpreter) -> list[Library]:
    """Locates the libraries, and those that they link in turn, such as cuSPARSE's nvJitLink."""
    if not needs.names:
        return []
    system = [] if python.windows else [*_in_loader_cache(), *_files(map(Path, SYSTEM_FOLDERS))]
    unreached = [*_files(_likely_folders(python))]
    libraries: dict[str, Library] = {}
    loaders = deque([needs])
    while loaders:
        loader = loaders.popleft()
        reached = [*_files([*loader.before, *python.library_path, *loader.after]), *system]
        for name in (name for name in loader.names if name not in libraries):
            libraries[name] = library = _look_for(name, reached, unreached, python)
            if library.found and not python.windows:
                loaders.append(_needs_of_library(library.found, loader))
    return [*libraries.values()]


def _look_for(
    name: str, reached: Sequence[Path], unreached: Sequence[Path], python: Interpreter
) -> Library:
    def is_it(file: Path) -> bool:
        return file.name.lower() == name.lower() if python.windows else file.name == name

    copies = _distinct(filter(is_it, reached))
    elsewhere = _distinct([*copies, *filter(is_it, unreached)])[len(copies) :]
    others = [] if copies else _distinct(f for f in reached if _family(f.name) == _family(name))
    return Library(name, next(iter(copies), None), copies[1:], elsewhere, others)


def version_of(library: Path) -> str | None:
    """Returns a library's version from its real file name, or for cuDNN from its header."""
    real = library.resolve()
    if found := re.search(r"\.so\.(\d+\.\d+\.[\d.]+)$", real.name):
        return found[1]
    if "cudnn" in library.name:
        for header in sorted(real.parent.parent.glob("include/cudnn*.h")):
            if len(parts := _CUDNN_PART.findall(header.read_text("utf-8", "replace"))) == 3:
                return ".".join(parts)
    return None


def _family(name: str) -> str:
    return found[1] if (found := _LIBRARY.match(name.lower())) else name.lower()


def _distinct(files: Iterable[Path]) -> list[Path]:
    """Drops broken links, and all but the first path to each file."""
    first: dict[Path, Path] = {}
    for file in files:
        if os.access(file, os.R_OK):
            first.setdefault(file.resolve(), Path(os.path.normpath(file)))
    return [*first.values()]


def _files(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in dict.fromkeys(folders):
        with suppress(OSError):  # Search paths are full of folders that are long gone.
            yield from sorted(folder.iterdir())


def _in_loader_cache() -> list[Path]:
    if program := shutil.which("ldconfig") or shutil.which("ldconfig", path="/sbin"):
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(
                [program, "-p"], capture_output=True, timeout=_LDCONFIG_SECONDS
            )
            return [*map(Path, re.findall(r"x86-64.* => (.+)", os.fsdecode(listing.stdout)))]
    return []


def _likely_folders(python: Interpreter) -> Iterator[Path]:
    yield from _nvidia_wheel_folders(python)
    yield from (site / "torch" / "lib" for site in python.path)
    if python.windows:
        yield python.prefix / "Library" / "bin"
        # NVIDIA's installer sets CUDA_PATH_V11_2 and the like.
        toolkits = (path for name, path in os.environ.items() if name.startswith("CUDA_PATH"))
        yield from (Path(path, folder) for path in toolkits for folder in ("bin", "bin/x64"))
    else:
        yield python.prefix / "lib"
        yield from sorted(Path("/").glob(TOOLKITS), reverse=True)
