"""Finds a project's requirement files, and notices whether it compiles CUDA code."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.files import can_read, is_file
from stackbuild.project.model import Project, merge_projects, omission
from stackbuild.project.reading.environment import read_environment
from stackbuild.project.reading.pip_lines import read_pip_lines
from stackbuild.project.reading.pyproject import read_pyproject
from stackbuild.recipe.requirements import read_lines

_SUBFOLDERS = ("requirements", "env", "envs", "environment", "environments", "conda")
_FURTHER_SUBFOLDERS = ("code", "src", "docker", "setup", "install", "binder", ".binder")
# In order of preference: an environment file also names the Python and the CUDA.
_KINDS = (
    re.compile(r"(.*[-_.])?(environment|env|conda)([-_.].*)?\.ya?ml|requirements\.ya?ml"),
    re.compile(r".*requirements?.*\.(txt|in)"),
    re.compile(r"pyproject\.toml"),
)
_SIDE_PURPOSE = re.compile(r"(?<![a-z])(dev|docs?|tests?|lint|ci|build|optional|extras?)(?![a-z])")
_COMPILES = re.compile(
    rb"CUDAExtension|cpp_extension\.load|cpp_extension import[^\n]*\bload"
    rb"|\bnvcc(?:[\"']| +-(?!V|-version))"
)
_SCRIPTS = (".py", ".sh", "Makefile", "CMakeLists.txt")
_MOST_FILES = 20_000
_SCRIPT_HEAD = 1 << 17


def read_project(path: Path) -> Project:
    """Reads one file, or the requirement files that it finds in a folder."""
    if not os.path.isdir(path):  # noqa: PTH112  # Path.is_dir raises if the name is too long.
        return _read_file(path)
    project = _read_folder(path)
    if compiled := list(islice(_cuda_sources(path), 3)):
        warning = (
            f"The project compiles CUDA code ({', '.join(compiled)}). List each folder that has a"
            " setup.py under `pip:`, and add `nvcc: true` if it compiles as it runs."
        )
        return replace(project, warnings=(*project.warnings, warning))
    return project


def _read_file(path: Path) -> Project:
    suffix = path.suffix.lower()
    if suffix in (".py", ".cfg", ".lock", ".json", ".ipynb") or path.name == "Pipfile":
        raise InputError(
            "bad-project",
            f"{path} is not a kind of file that stackbuild reads.",
            "Give a requirements.txt, an environment.yml or a pyproject.toml.",
        )
    if suffix in (".yml", ".yaml"):
        project = read_environment(path)
    elif suffix == ".toml":
        project = read_pyproject(path)
    else:
        project = read_pip_lines(read_lines(path))
    included = (file for file in project.files if not file.samefile(path))
    return replace(project, files=(path, *included))


def _read_folder(root: Path) -> Project:
    """Reads one file of each kind, from the first folder that has any."""
    for folder in (root, *(root / name for name in (*_SUBFOLDERS, *_FURTHER_SUBFOLDERS))):
        parts: list[Project] = []
        for candidates in _candidates(folder, is_dedicated=folder.name in _SUBFOLDERS):
            parts += _read_first(candidates, root)
        # A pyproject.toml often holds nothing but tools' settings.
        parts = [part if part.deps or part.pythons else replace(part, files=()) for part in parts]
        if (project := merge_projects(parts)).deps:
            return project
    raise InputError(
        "no-project-files",
        f"{root} has no requirements.txt, environment.yml or pyproject.toml that lists packages.",
        "Name the file with --from. If there is none, as with a lone setup.py, list the packages"
        " in a requirements.txt.",
    )


def _read_first(candidates: list[Path], root: Path) -> Iterator[Project]:
    """Yields the first readable file, and a reason for skipping each of the others."""
    is_read = False
    for file in candidates:
        name = file.relative_to(root).as_posix()
        if is_read:
            yield omission(name, "not read, as another file came first (--from can name a file)")
            continue
        try:
            yield _read_file(file)
            is_read = True
        except InputError as error:
            # A file named env.yaml often holds an experiment's settings.
            if error.code != "not-an-environment":
                raise
            yield omission(name, "not a conda environment")


def _candidates(folder: Path, *, is_dedicated: bool) -> Iterator[list[Path]]:
    """Yields the folder's files of each kind, with the shortest name first."""
    files = sorted(
        (file for file in folder.glob("*") if is_file(file) and not file.name.startswith(".")),
        key=lambda file: (file.suffix == ".in", len(file.name), file.name),
    )
    files = [file for file in files if not _SIDE_PURPOSE.search(file.name.lower())]
    for kind, suffixes in zip(_KINDS, ((".yml", ".yaml"), (".txt",), ()), strict=True):
        named = [file for file in files if kind.fullmatch(file.name.lower())]
        yield named or [file for file in files if is_dedicated and file.suffix in suffixes]


def _cuda_sources(root: Path) -> Iterator[str]:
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
