"""The libraries that a framework asks for, and the folders in which the system will look."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.base.versions import in_ranges
from stackbuild.compat.cuda import dll_name, is_known_toolkit, sonames
from stackbuild.doctor.environment.install import Install
from stackbuild.doctor.environment.interpreter import Interpreter
from stackbuild.doctor.environment.pe import linked_dlls
from stackbuild.verify.audit.elf import Binary, read_binary
from stackbuild.verify.audit.loader import expanded
from stackbuild.verify.audit.rules import framework_of, is_listed, optional_for
from stackbuild.verify.audit.tree import Tree

VISUAL_CPP = re.compile(r"(msvcp|vcruntime|vcomp)1\d\d\w*\.dll", re.IGNORECASE)

_NVIDIA = re.compile(r"lib(cu(?!rl|ps)|nv|nccl)|cu\w+64_|nv(rtc|jitlink|toolsext)", re.IGNORECASE)
# Where each keeps the binaries that use CUDA, from the folder that holds its package.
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


@dataclass(frozen=True)
class Needs:
    names: Sequence[str]
    before: Sequence[Path]
    """Searched ahead of PATH or LD_LIBRARY_PATH."""
    after: Sequence[Path]
    """Searched after that, and ahead of the system's own."""
    binaries: Tree
    """The framework's own, on Linux."""


def read_needs(install: Install, python: Interpreter) -> Needs:
    site, name = install.folder.parent, install.framework.name
    files = sorted(f for pattern in _BINARIES[name] for f in site.glob(pattern) if f.is_file())
    needs = (_on_windows if python.windows else _on_linux)(install, python, files)
    preloads = install.release and in_ranges(install.release, _PRELOADING.get(name, ""))
    return replace(
        needs,
        names=[*dict.fromkeys(needs.names)],
        after=[*needs.after, *(wheel_folders(python) if preloads else ())],
    )


def needs_of_library(path: Path, asker: Needs) -> Needs:
    """Of a Linux library that `asker` loads. Only one with no RUNPATH inherits an RPATH."""
    binary, place = _elf(path) or Binary(), path.as_posix()
    before = [] if binary.runpath else [*map(Path, expanded(binary.rpath, place)), *asker.before]
    after = [*map(Path, expanded(binary.runpath, place)), *asker.after]
    return Needs([*filter(_is_nvidias, binary.needed)], before, after, Tree())


def wheel_folders(python: Interpreter) -> list[Path]:
    """Where NVIDIA's wheels put their libraries."""
    patterns = ("nvidia/*/bin", "nvidia/*/bin/x86_64") if python.windows else ("nvidia/*/lib",)
    return [found for site in python.path for p in patterns for found in sorted(site.glob(p))]


def _on_linux(install: Install, python: Interpreter, files: Sequence[Path]) -> Needs:
    read = ((file.resolve(), _elf(file)) for file in files)
    binaries = {file.as_posix(): binary for file, binary in read if binary}
    before = [f for p, b in binaries.items() if not b.runpath for f in expanded(b.rpath, p)]
    after = [f for p, b in binaries.items() for f in expanded(b.runpath, p)]
    # Conda's Python has its `lib` as an RPATH, which serves any library that has no RUNPATH.
    program = python.executable.resolve()
    if not after and (own := _elf(program)) and not own.runpath:
        before += expanded(own.rpath, program.as_posix())
    linked = [name for binary in binaries.values() for name in binary.needed if _is_nvidias(name)]
    tree = Tree({path: binary for path, binary in binaries.items() if framework_of(path)})
    return Needs([*linked, *_opened(install)], [*map(Path, before)], [*map(Path, after)], tree)


def _on_windows(install: Install, python: Interpreter, files: Sequence[Path]) -> Needs:
    """Source: Microsoft's DLL search order, and PyTorch's __init__.py for its folders."""
    linked = []
    for file in files:
        with file.open("rb") as stream:
            linked += linked_dlls(stream)
    names = [name for name in linked if _is_nvidias(name) or VISUAL_CPP.fullmatch(name)]
    before = [*dict.fromkeys(file.parent for file in files)]
    if install.framework.name == "torch":
        before.append(python.prefix / "Library" / "bin")
    before.append(python.base_prefix)
    if windows := os.environ.get("SYSTEMROOT"):
        before += [Path(windows, "System32"), Path(windows)]
    return Needs([*names, *filter(None, map(dll_name, _opened(install)))], before, (), Tree())


def _opened(install: Install) -> Iterator[str]:
    """TensorFlow and JAX put these names together as they run, so no header lists them."""
    cuda, framework = install.cuda, install.framework
    if (
        framework.name in ("tensorflow", "jax")
        and cuda
        and install.cudnn
        and is_known_toolkit(cuda)
    ):
        earlier = [b for b in framework.builds if b.cuda and in_ranges(cuda, f"{b.cuda}..")]
        if like := install.build or next(reversed(earlier), None):
            asked = sonames(replace(like, cuda=cuda, cudnn=install.cudnn), cuda)
            yield from (name for name in asked if is_listed(name, "opened"))


def _is_nvidias(name: str) -> bool:
    is_spared = is_listed(name, "driver") or optional_for(name, "libraries")
    return bool(_NVIDIA.match(name)) and not is_spared


def _elf(path: Path) -> Binary | None:
    with path.open("rb", buffering=0) as file:
        return read_binary(file, strings=False)
