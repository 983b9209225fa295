"""Finds the files of a project folder that its wheel depends on.

The folder may also hold data, results and scripts that are no part of the package. So the wheel
decides which files count: those that it was made from, and those that a new build would add.
"""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from stackbuild.base.files import is_file
from stackbuild.model.recipe import PROJECT_FILES

_LITTER = ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", "node_modules")
_NOT_CODE = re.compile(r"(?i).*\.(md|rst)|(readme|licen[sc]e|copying).*")
_IMPORT = re.compile(r"""(?m)^\s*(?:import\s|from\s|build-backend\s*=\s*["'])\s*(\w+)""")
# A data set may have millions of files, and every `run` looks at the folder.
_MOST_ENTRIES = 2000
_MOST_ENTRIES_WITHOUT_CODE = 50


def sources_of(project: Path, members: Iterable[PurePosixPath]) -> set[Path]:
    """Returns the files whose change would change a wheel that holds `members`."""
    files = {project / word for word in named_by_build(project) if not _NOT_CODE.fullmatch(word)}
    files.update(_build_files(project))
    for top, inside in by_package(members).items():
        roots = roots_of(project, top, inside)
        suffixes = {".py", *(member.suffix for member in inside if member.suffix)}
        for root in roots:
            files.update(root / member for member in inside)
            files.update(neighbours(root, inside))
            # A build that ships one kind of data file may ship it from any folder of the package.
            files.update(x for x in files_near_code(root / top) if x.suffix in suffixes)
            # New packages and modules beside this one. Those at the top are mostly scripts.
            files.update(x for x in root.glob("*/__init__.py") if not is_litter(x.parent, project))
            files.update(root.glob("*.py") if root != project else ())
        if not roots:  # The build renames or generates these files, so any code may be theirs.
            names = {member.name for member in inside}
            near = list(files_near_code(project))
            files.update(x for x in near if x.suffix == ".py" or x.name in names)
            packages = {x.parent for x in near if x.name == "__init__.py"} - {project}
            files.update(x for x in near if x.suffix in suffixes and packages & set(x.parents))
    return {file for file in files if is_file(file) and not file.name.endswith(".lock.json")}


def by_package(members: Iterable[PurePosixPath]) -> dict[str, list[PurePosixPath]]:
    """Groups a wheel's files by their top-level package or module."""
    groups = defaultdict(list)
    for member in members:
        groups[member.parts[0]].append(member)
    return groups


def roots_of(project: Path, top: str, inside: Collection[PurePosixPath]) -> list[Path]:
    """Returns the folders, such as `src`, that hold the most files of one top-level package."""
    below = (path.parent for path in project.glob(f"*/{glob.escape(top)}"))
    candidates = [project, *(folder for folder in below if not is_litter(folder, project))]
    counts = {root: sum(is_file(root / member) for member in inside) for root in candidates}
    return [root for root, count in counts.items() if count == max(*counts.values(), 1)]


def neighbours(root: Path, members: Iterable[PurePosixPath]) -> Iterator[Path]:
    """Yields the files that have the folder and the suffix of one of a package's files."""
    for folder, suffix in {(x.parent, x.suffix) for x in members if x.parent.name and x.suffix}:
        yield from (root / folder).glob(f"[!.]*{glob.escape(suffix)}")


def code_in(folder: Path) -> Iterator[Path]:
    """Yields the Python files below `folder`."""
    return (file for file in files_near_code(folder) if file.suffix == ".py")


def files_near_code(folder: Path, levels: int = 3) -> Iterator[Path]:
    """Yields the files below `folder`, but goes only `levels` deep where there is no Python."""
    try:
        with os.scandir(folder) as entries:
            found = [x for x in islice(entries, _MOST_ENTRIES) if not x.name.startswith(".")]
    except OSError:
        return
    has_code = any(entry.name.endswith(".py") for entry in found)
    if not has_code and len(found) > _MOST_ENTRIES_WITHOUT_CODE:
        return
    for entry in found:
        if not entry.is_dir(follow_symlinks=False):
            yield Path(entry)
        elif (has_code or levels) and not is_litter(Path(entry), folder):
            yield from files_near_code(Path(entry), 1 if has_code else levels - 1)


def named_by_build(project: Path) -> set[str]:
    """Returns the build files' words that may be relative paths, such as `requirements.txt`."""
    words = (re.findall(r"\w[\w./-]*", _read(file)) for file in _build_files(project))
    return {word for found in words for word in found if ".." not in word}


def is_litter(path: Path, project: Path) -> bool:
    """Returns whether this is a cache, an environment, or what an earlier build left."""
    is_leftover = path.parent == project and path.name in ("build", "dist")
    is_environment = is_file(path / "pyvenv.cfg") or os.path.isdir(path / "conda-meta")  # noqa: PTH112
    return path.name in _LITTER or is_leftover or is_environment


def _build_files(project: Path) -> list[Path]:
    """Returns the files that configure the build, and the project's modules that they import."""
    files = [path for name in (*PROJECT_FILES, "MANIFEST.in") if is_file(path := project / name)]
    modules = {name for file in files for name in _IMPORT.findall(_read(file))}
    return files + [path for name in modules if is_file(path := project / f"{name}.py")]


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")
