"""Unpacks a source package, and reads what it declares about itself and its build."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.metadata import parse_email

from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.safety import safe_join
from stackbuild.archives.streams import decompress
from stackbuild.archives.tar import read_tar
from stackbuild.archives.unpacker import Unpacker
from stackbuild.archives.zip import open_zip
from stackbuild.base import toml
from stackbuild.base.files import is_file, read_text
from stackbuild.resolve.wheel_builder import BuildFailedError

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_LEGACY_REQUIRES = ["setuptools>=40.8.0"]
# Older releases ignore the [project] table without a word.
_READS_PROJECT_TABLE = "setuptools>=61"
_SIZE_LIMIT = 1 << 20
# What git needs to read the repository. The rest can hold tokens, as a CI job's checkout does.
_SAFE_SETTINGS = re.compile(
    rb"\s*(\[(core|extensions)\]\s*$|(repositoryformatversion|filemode|symlinks"
    rb"|objectformat|refstorage)\s*=|worktree\s*=\s*\.\.)",
    re.IGNORECASE,
)
# Otherwise the line ends of a checkout on Windows count as changes, which alters the version.
_ADDED_SETTINGS = b"\n[core]\n\tautocrlf = input\n"
_HOST_ONLY = shutil.ignore_patterns("worktrees", "commondir", "gitdir", "config.worktree")


@dataclass(frozen=True)
class SourcePackage:
    label: str
    """Its name in messages."""
    root: Path
    subdirectory: str
    requires: tuple[str, ...]
    backend: str
    backend_path: tuple[str, ...]
    name: str | None
    """The name that its wheel must have, if it declares one."""
    version: str | None

    @property
    def has_repository(self) -> bool:
        return os.path.lexists(self.root / ".git")


def open_source(path: Path, label: str, subdirectory: str, scratch: Path) -> SourcePackage:
    """Reads a project folder or an sdist. An sdist is unpacked in the empty folder `scratch`."""
    declared: dict[str, Any] = {}
    if path.is_dir():
        root = path
        isolate_repository(root)
    else:
        with translate_archive_errors(path.name):
            root = _unpack(path, scratch)
        if is_file(metadata := root / subdirectory / "PKG-INFO"):
            with metadata.open("rb") as file:
                declared.update(parse_email(file.read(_SIZE_LIMIT))[0])
    project = root / subdirectory
    if not any(is_file(project / file) for file in ("pyproject.toml", "setup.py", "setup.cfg")):
        raise BuildFailedError(label, "it has neither a pyproject.toml nor a setup.py.")
    try:
        build_system, table = _read_pyproject(project / "pyproject.toml")
        backend = build_system.get("build-backend", _LEGACY_BACKEND)
        requires = _strings(build_system.get("requires", _LEGACY_REQUIRES))
        backend_path = _strings(build_system.get("backend-path", []))
        if backend.startswith("setuptools.") and not backend_path:
            # Most releases ask for wheel, and providing it at once saves a second run.
            requires += (_READS_PROJECT_TABLE if "name" in table else "setuptools", "wheel")
        name, version = (declared.get(key) or table.get(key) for key in ("name", "version"))
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise BuildFailedError(label, f"its pyproject.toml is not valid: {error}.") from None
    return SourcePackage(label, root, subdirectory, requires, backend, backend_path, name, version)


def _read_pyproject(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    document = toml.loads(read_text(path, limit=_SIZE_LIMIT)) if is_file(path) else {}
    return document.get("build-system", {}), document.get("project", {})


def _strings(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"{value!r:.80} is not a list of strings")
    return tuple(value)


def _unpack(sdist: Path, folder: Path) -> Path:
    """Returns the project's folder, which is usually the only entry at the archive's top."""
    if sdist.suffix.lower() == ".zip":
        with open_zip(sdist) as archive:
            archive.extractall(folder)
    else:
        unpacker, seen = Unpacker(folder), set()
        with sdist.open("rb") as file:
            for member, content in read_tar(decompress(file, sdist.name, sdist.stat().st_size)):
                if (name := safe_join("", member.name)) not in seen:  # Old sdists repeat files.
                    seen.add(name)
                    member.mode |= 0o200  # A build may write to its own sources.
                    unpacker.add(member, content)
    top = list(folder.iterdir())
    return top[0] if len(top) == 1 and top[0].is_dir() and not top[0].is_symlink() else folder


def isolate_repository(project: Path) -> None:
    """Makes a copied .git self-contained, for builds that read a version, and drops credentials."""
    git = project / ".git"
    if git.is_file():
        _copy_worktree(git)
    if not git.is_dir():
        return
    _copy_alternates(git / "objects")
    for config in (git / "config", *git.glob("modules/**/config")):
        if config.with_name("objects").is_dir() and config.is_file():
            lines = config.read_bytes().splitlines(keepends=True)
            config.unlink()
            config.write_bytes(b"".join(filter(_SAFE_SETTINGS.match, lines)) + _ADDED_SETTINGS)


def _copy_worktree(git: Path) -> None:
    """Replaces the .git file of a `git worktree` with the repository that it points to."""
    own = git.parent / _read_stripped(git).removeprefix("gitdir: ")
    if (own / "commondir").is_file():
        git.unlink()
        for folder in (own / _read_stripped(own / "commondir"), own):
            shutil.copytree(folder, git, ignore=_HOST_ONLY, dirs_exist_ok=True)


def _copy_alternates(objects: Path) -> None:
    """Copies in the objects that a `git clone --shared` or `--reference` keeps elsewhere."""
    alternates = objects / "info" / "alternates"
    if alternates.is_file():
        shared = [objects / line for line in _read_stripped(alternates).splitlines()]
        alternates.unlink()
        for folder in shared:
            if folder.name == "objects" and (folder / "pack").is_dir():
                shutil.copytree(folder, objects, copy_function=_copy_if_missing, dirs_exist_ok=True)
        _copy_alternates(objects)


def _copy_if_missing(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)


def _read_stripped(path: Path) -> str:
    return path.read_text("utf-8", "replace").strip()
