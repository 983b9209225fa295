"""Copies a local project folder for a wheel build, and tells whether its code has changed since."""

import hashlib
import os
import re
import shutil
import time
from dataclasses import replace
from itertools import accumulate
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

from stackbuild.base.files import is_file
from stackbuild.model.content_hash import content_hash
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.recipe import Recipe
from stackbuild.resolve.pypi import project_files

_FOLDER = "folder"
_LARGE_DATA = 64 << 20
_GENERATED = "_version.py"
"""versioneer and setuptools-scm write this file into the wheel."""


def copy_project(project: Path, copy: Path, recipe: Recipe, work: Path) -> str:
    """Copies the project's source files, and returns the `origin` for the wheel built from them.

    Building needs a copy, as it leaves files behind and picks up those of earlier builds. The
    origin is provisional: `with_code_hashes` replaces it once the wheel exists.
    """
    ours = (work.resolve(), recipe.wheels_folder.resolve())
    # Builds may read their version from git.
    needed = {".git", "src", *(x.partition("/")[0] for x in project_files.named_by_build(project))}

    def is_unwanted(path: Path) -> bool:
        if project_files.is_litter(path, project) or path.resolve() in ours:
            return True
        return path.parent == project and path.name not in needed and _is_large_data(path)

    def unwanted(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_unwanted(Path(folder, name))]

    shutil.copytree(project, copy, ignore=unwanted, ignore_dangling_symlinks=True)
    return _provisional(project)


def with_code_hashes(lock: Lock, recipe: Recipe, started: float) -> Lock:
    """Puts the hash of its source files into the origin of each wheel built from a folder.

    A wheel whose files were edited after `started` may hold the older code, so it gets no hash.
    """
    projects = {_provisional(project): project for project in _projects(recipe)}

    def completed(wheel: LockedFile) -> LockedFile:
        if not (project := projects.get(wheel.origin or "")):
            return wheel
        with ZipFile(recipe.wheels_folder / wheel.filename) as archive:
            files = project_files.sources_of(project, _members(archive))
        origin = _origin(project, files)
        was_edited = any(started < file.stat().st_mtime <= time.time() for file in files)
        return replace(wheel, origin=_FOLDER if was_edited else origin)

    return replace(lock, wheels=tuple(map(completed, lock.wheels)))


def has_current_code(lock: Lock, recipe: Recipe, wheels_folder: Path) -> bool:
    """Returns whether the lock's local wheels still match the recipe's folders and files."""

    def matches(wheel: LockedFile, project: Path) -> bool:
        try:
            archive = ZipFile(wheels_folder / wheel.filename)
        except (FileNotFoundError, BadZipFile):
            return False
        with archive:
            if wheel.origin == _FOLDER:  # Without a hash, the wheel itself is the only evidence.
                return _holds_code_of(archive, project)
            files = project_files.sources_of(project, _members(archive))
        return _origin(project, files) == wheel.origin

    # The fingerprint covers a file that a path names, but not one that a `file:` URL names.
    by_url = (entry.local_path for entry in recipe.pip if not entry.path)
    if any(path and is_file(path) and _has_changed(path, lock) for path in by_url):
        return False
    projects = _projects(recipe)
    return not projects or all(any(matches(w, x) for x in projects) for w in _folder_wheels(lock))


def _folder_wheels(lock: Lock) -> list[LockedFile]:
    return [wheel for wheel in lock.wheels if (wheel.origin or "").partition(" ")[0] == _FOLDER]


def _projects(recipe: Recipe) -> list[Path]:
    return [path for entry in recipe.pip if (path := entry.local_path) and path.is_dir()]


def _has_changed(file: Path, lock: Lock) -> bool:
    """Returns whether the lock has another wheel or sdist of this file's name."""
    sdist = f"sdist {file.name} "
    same = [x for x in lock.wheels if x.filename == file.name or (x.origin or "").startswith(sdist)]
    return any(content_hash(file) not in f"{x.sha256} {x.origin}" for x in same)


def _provisional(project: Path) -> str:
    return f"{_FOLDER} at:{hashlib.sha256(os.fsencode(project.resolve())).hexdigest()[:12]}"


def _origin(project: Path, files: set[Path]) -> str:
    hashes = sorted((x.relative_to(project).as_posix(), content_hash(x, text=True)) for x in files)
    return f"{_FOLDER} sha256:{hashlib.sha256(ascii(hashes).encode()).hexdigest()}"


def _members(wheel: ZipFile) -> dict[PurePosixPath, str]:
    """Maps a wheel's files, without its metadata, to their names in the archive.

    Scripts and data files go by their bare names, since the wheel does not say where they were.
    """
    found = {}
    for name in wheel.namelist():
        if re.match(r"[^/]+\.data/.*[^/]$", name):
            found[PurePosixPath(name.rpartition("/")[2])] = name
        elif not re.search(r"^[^/]+\.dist-info/|^/|/$|(^|/)\.\.(/|$)", name):
            found[PurePosixPath(name)] = name
    return found


def _holds_code_of(wheel: ZipFile, project: Path) -> bool:
    members = {path: name for path, name in _members(wheel).items() if path.name != _GENERATED}

    def is_copy(member: PurePosixPath, file: Path) -> bool:
        return is_file(file) and _plain(file.read_bytes()) == _plain(wheel.read(members[member]))

    def is_root(root: Path, inside: list[PurePosixPath]) -> bool:
        added = set(project_files.neighbours(root, inside)) - {root / x for x in inside}
        has_new_code = any(file.suffix == ".py" and file.name != _GENERATED for file in added)
        return not has_new_code and all(is_copy(member, root / member) for member in inside)

    def is_current(top: str, inside: list[PurePosixPath]) -> bool:
        if roots := project_files.roots_of(project, top, inside):
            return any(is_root(root, inside) for root in roots)
        files = list(project_files.code_in(project))
        code = (member for member in inside if member.suffix == ".py")
        return all(any(is_copy(x, file) for file in files if file.name == x.name) for x in code)

    return all(is_current(*package) for package in project_files.by_package(members).items())


def _plain(content: bytes) -> bytes:
    """Drops what git and builds change: the line ends, and a script's `#!` line."""
    return re.sub(rb"\A#!.*", b"", content.replace(b"\r\n", b"\n"))


def _is_large_data(path: Path) -> bool:
    """Returns whether this is a data set or a checkpoint, which would take long to copy."""
    if is_file(path):
        return path.stat().st_size > _LARGE_DATA
    sizes = accumulate(file.lstat().st_size for file in path.rglob("*"))
    return not any(project_files.code_in(path)) and any(size > _LARGE_DATA for size in sizes)
