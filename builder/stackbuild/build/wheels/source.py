"""Unpacks a source package, and reads what it declares about itself and its build."""

import os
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
from stackbuild.build.wheels.repository import isolate_repository
from stackbuild.resolve.wheel_builder import BuildFailedError

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_LEGACY_REQUIRES = ["setuptools>=40.8.0"]
# Older releases ignore the [project] table without a word.
_READS_PROJECT_TABLE = "setuptools>=61"
_SIZE_LIMIT = 1 << 20


@dataclass(frozen=True)
class SourcePackage:
    label: str
    """What messages call it."""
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
    """Returns the [build-system] and [project] tables, which are empty if they are missing."""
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
        _unpack_tar(sdist, folder)
    top = list(folder.iterdir())
    return top[0] if len(top) == 1 and top[0].is_dir() and not top[0].is_symlink() else folder


def _unpack_tar(sdist: Path, folder: Path) -> None:
    unpacker, seen = Unpacker(folder), set()
    with sdist.open("rb") as file:
        for member, content in read_tar(decompress(file, sdist.name, sdist.stat().st_size)):
            name = safe_join("", member.name)
            if name in seen:  # Some old sdists list a file twice.
                continue
            seen.add(name)
            if member.isdir():
                unpacker.folder(name)
            elif member.issym():
                unpacker.symlink(name, member.linkname)
            elif member.islnk():
                unpacker.hard_link(name, safe_join("", member.linkname))
            elif member.isfile():
                unpacker.file(name, content, member.mode | 0o200, member.mtime)
