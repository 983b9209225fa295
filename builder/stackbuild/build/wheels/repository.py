"""Prepares a copied git repository for a build, which may take its version from the history."""

import re
import shutil
from pathlib import Path

# What git needs to read the repository. The rest can hold tokens, as a CI job's checkout does.
_KEPT_SETTINGS = re.compile(
    rb"\s*(\[(core|extensions)\]\s*$|(repositoryformatversion|filemode|symlinks"
    rb"|objectformat|refstorage)\s*=|worktree\s*=\s*\.\.)",
    re.IGNORECASE,
)
# Otherwise the line ends of a checkout on Windows count as changes, which alters the version.
_ADDED_SETTINGS = b"\n[core]\n\tautocrlf = input\n"
_HOST_ONLY = shutil.ignore_patterns("worktrees", "commondir", "gitdir", "config.worktree")


def isolate_repository(project: Path) -> None:
    """Makes the project's .git work with no other host file, and removes its credentials."""
    git = project / ".git"
    if git.is_file():
        _copy_worktree(git)
    if not git.is_dir():
        return
    _copy_borrowed_objects(git / "objects")
    for config in (git / "config", *git.glob("modules/**/config")):
        if config.with_name("objects").is_dir() and config.is_file():
            lines = config.read_bytes().splitlines(keepends=True)
            config.unlink()
            config.write_bytes(b"".join(filter(_KEPT_SETTINGS.match, lines)) + _ADDED_SETTINGS)


def _copy_worktree(git: Path) -> None:
    """Replaces the .git file of a `git worktree` with the repository that it points to."""
    own = git.parent / _line(git).removeprefix("gitdir: ")
    if (own / "commondir").is_file():
        git.unlink()
        for folder in (own / _line(own / "commondir"), own):
            shutil.copytree(folder, git, ignore=_HOST_ONLY, dirs_exist_ok=True)


def _copy_borrowed_objects(objects: Path) -> None:
    """Copies in the objects that a `git clone --shared` or `--reference` keeps elsewhere."""
    alternates = objects / "info" / "alternates"
    if alternates.is_file():
        lenders = [objects / line for line in _line(alternates).splitlines()]
        alternates.unlink()
        for lender in lenders:
            if lender.name == "objects" and (lender / "pack").is_dir():
                shutil.copytree(lender, objects, copy_function=_add, dirs_exist_ok=True)
        _copy_borrowed_objects(objects)


def _add(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)


def _line(path: Path) -> str:
    return path.read_text("utf-8", "replace").strip()
