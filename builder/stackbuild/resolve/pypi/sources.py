"""Reads a source package's files, without running them, to learn what compiling it takes."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.sdist import sdist_files
from stackbuild.base.files import CHUNK
from stackbuild.compat.tables import table
from stackbuild.model.recipe import PROJECT_FILES
from stackbuild.model.wheel_origin import WheelOrigin

SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx")
NATIVE_SUFFIXES = (
    *SOURCE_SUFFIXES,
    *(".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp", ".def", ".in"),
    *(".pxd", ".pxi", ".cmake", ".ptx", ".s", ".S", ".asm", ".f", ".f90", ".proto", ".i", ".jinja"),
)
NATIVE_BUILD_FILES = ("CMakeLists.txt", "Makefile", "meson.build")
DECLARES_EXTENSION = re.compile(
    r"""(?i)ext[_-]modules|cythonize|cffi_modules|build_ext|distclass|cmake|meson|scikit.build"""
    r"""|nvcc|["']make["' ]"""
)
_USES_CUDA = re.compile(r"(?i)CUDAExtension|nvcc|CUDA_(HOME|ROOT|PATH)|CUDAToolkit|\.cu\b")
_INCLUDE = re.compile(
    rb'#\s*include\s*[<"](cublas|cufft|curand|cusolver|cusparse|nvrtc|torch(?=/)|tensorflow(?=/))'
)
_IMPORT = re.compile(r"(?m)^\s*(?:from[ \t]+(\w+)|import[ \t]+([\w., ]+))")
_BUILD_REQUIRES = re.compile(r"(?ms)^requires\s*=\s*\[(.*?)\]\s*$")


@dataclass(frozen=True)
class Source:
    path: Path
    """A checked sdist, or a disposable copy of a project or of a whole git checkout."""
    label: str
    origin: WheelOrigin
    subdirectory: str = ""


@dataclass(frozen=True)
class Needs:
    has_native_code: bool
    declares_extension: bool
    """If false, it may still be pure Python that carries C files, such as another's sources."""
    uses_cuda: bool
    uses_framework: bool
    headers: frozenset[str]
    """The CUDA libraries whose headers it includes."""
    tools: tuple[str, ...]
    """The projects that its build needs, whether or not it declares them."""
    apt: tuple[str, ...]
    words: frozenset[str]
    """The words of its build files, among which are the variables that it reads."""


def read_needs(source: Source, framework: str) -> Needs:
    suffixes, included, build_files = set[str](), set[str](), dict[str, str]()
    with translate_archive_errors(source.path.name):
        for name, content in _files(source):
            if (suffix := posixpath.splitext(name)[1]) in NATIVE_SUFFIXES:
                suffixes.add(suffix)
                included.update(map(bytes.decode, _INCLUDE.findall(next(content, b""))))
            elif name in (*PROJECT_FILES, *NATIVE_BUILD_FILES, "build.py"):
                build_files[name] = next(content, b"").decode(errors="replace")
    text = "\n".join(build_files.values())
    python_build = "\n".join(build_files.get(name, "") for name in PROJECT_FILES)
    statements = " ".join(map("".join, _IMPORT.findall(text)))
    imported = {
        *re.findall(r"(?<![\w.])\w+", statements),
        *(["Cython"] if ".pyx" in suffixes else []),
    }
    required = re.findall(r"[\w-]+", " ".join(_BUILD_REQUIRES.findall(python_build)))
    has_native_code = not suffixes.isdisjoint(SOURCE_SUFFIXES)
    projects = table("compilers")["build_imports"]
    optional = {"cmake": "CMakeLists.txt" in build_files, "git": (source.path / ".git").exists()}
    return Needs(
        has_native_code=has_native_code,
        declares_extension=has_native_code and bool(DECLARES_EXTENSION.search(python_build)),
        uses_cuda=has_native_code and (".cu" in suffixes or bool(_USES_CUDA.search(text))),
        uses_framework=framework in {*imported, *required, *included},
        headers=frozenset(name for name in included if name.startswith(("cu", "nv"))),
        tools=tuple(projects[module] for module in sorted(imported & projects.keys())),
        apt=tuple(name for name, is_needed in optional.items() if is_needed),
        words=frozenset(re.findall(r"\w+", text)),
    )


def _files(source: Source) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yields the path of each file in the project, and its content."""
    if not source.path.is_dir():
        for name, content in sdist_files(source.path):
            yield name.removeprefix("./").split("/", 1)[-1], content
        return
    project = source.path / source.subdirectory
    for path in project.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                yield path.relative_to(project).as_posix(), iter(partial(file.read, CHUNK), b"")
