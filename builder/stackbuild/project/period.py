"""Dates a project by its git history or its pins, which gives the as-of date of its recipe."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

from stackbuild.compat.selection import options_of
from stackbuild.compat.spec import NewerReleaseError, OldReleaseError, matching_releases, parse_spec
from stackbuild.project.model import Dependency, Notes
from stackbuild.project.releases import Releases, release_day

# A fix or two after so long a gap says little about what the authors had installed.
_LONG_GAP = timedelta(days=180)
_MOST_LATE_FIXES = 2
# A partial clone fetches what it lacks, with a command that its own config may name. The second
# variable is for a git that is too old to know the first.
_NO_FETCH = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


@dataclass(frozen=True)
class Period:
    day: date
    why: str


def find_period(
    as_of: date | None,
    path: Path | None,
    files: Sequence[Path],
    pins: Mapping[Dependency, Releases],
    notes: Notes,
) -> Period | None:
    """Returns `as_of`, or else the day of the project's last commit or of its newest pin."""
    if as_of:
        return Period(as_of, "as --as-of says")
    if not path:
        return None
    if commit := last_worked_on(path if path.is_dir() else path.parent, files):
        if commit.is_shallow:
            notes.warnings.append(
                f"This clone is shallow, so {commit.day} may be long after the work was done."
                " Run `git fetch --unshallow`, or give --as-of."
            )
        return Period(commit.day, f"when the code was last worked on (commit {commit.name})")
    if days := [(day, str(dep)) for dep in pins if (day := release_day(dep, pins[dep]))]:
        day, pin = max(days)
        return Period(day, f"when {pin}, the newest pin, came out")
    notes.warnings.append(
        "Neither a git history nor a pin dates the project, so unpinned packages are as new as"
        " its framework allows. If the code is older, give --as-of."
    )
    return None


def not_before_release(period: Period, spec: str) -> Period | None:
    """Moves the date up to the framework's release. Returns None if that is unknown."""
    parsed = parse_spec(spec)
    try:
        first = min(matching_releases(parsed, None), key=lambda release: release.day)
    except (NewerReleaseError, OldReleaseError):
        return None
    if period.day >= first.day:
        return period
    own = options_of(parsed.framework, [first])[0].as_of
    return Period(own, f"as {parsed.framework.title} {first.version} was not out on {period.day}")


@dataclass(frozen=True)
class Commit:
    day: date
    name: str
    is_shallow: bool = False
    """True if the clone ends here, so what the commit changed is unknown."""


def last_worked_on(folder: Path, files: Sequence[Path]) -> Commit | None:
    """Returns a person's last commit to the code or `files`, or None if git lacks the files."""
    # git refuses a path outside the repository, and an included file may be anywhere.
    inside = [file for file in map(Path.resolve, files) if file.is_relative_to(folder.resolve())]
    paths = [f":(literal){file}" for file in inside]
    if not paths or not _git(folder, "rev-list", "-1", "HEAD", "--", *paths):
        return None
    is_shallow = _git(folder, "rev-parse", "--is-shallow-repository") == ["true"]
    listing = ("rev-list", "--no-merges", "--format=%at|%h|%p|%an", "HEAD")
    commits = []
    for line in _git(folder, *listing, "--", "*.py", "*.ipynb", *paths):
        if not line.startswith("commit "):
            seconds, name, parents, author = line.split("|", 3)
            if not author.endswith("[bot]"):
                day = datetime.fromtimestamp(int(seconds or 0), timezone.utc).date()
                commits.append(Commit(day, name, is_shallow and not parents))
    commits.sort(key=lambda commit: commit.day, reverse=True)
    return _without_late_fixes(commits)[0] if commits else None


def _without_late_fixes(commits: list[Commit]) -> list[Commit]:
    for count in range(1, _MOST_LATE_FIXES + 1):
        late, earlier = commits[:count], commits[count:]
        if len(earlier) > _MOST_LATE_FIXES and late[-1].day - earlier[0].day > _LONG_GAP:
            return _without_late_fixes(earlier)
    return commits


def _git(folder: Path, *arguments: str) -> list[str]:
    """Returns git's output lines, or none if git or the repository is missing."""
    try:
        finished = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=os.environ | _NO_FETCH,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except FileNotFoundError:
        return []
    return [] if finished.returncode else [line for line in finished.stdout.split("\n") if line]
