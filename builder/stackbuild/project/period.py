"""The day that a project's unpinned requirements are taken from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from stackbuild.compat.options import options_of
from stackbuild.compat.releases import NewerReleaseError, OldReleaseError, matching_releases
from stackbuild.compat.spec import parse_spec
from stackbuild.project.history import last_worked_on
from stackbuild.project.model import Need
from stackbuild.project.notes import Notes
from stackbuild.project.releases import Files, pinned_on


@dataclass(frozen=True)
class Period:
    day: date
    why: str


def from_history(path: Path, files: Sequence[Path], notes: Notes) -> Period | None:
    commit = last_worked_on(path if path.is_dir() else path.parent, files)
    if not commit:
        return None
    if commit.is_shallow:
        notes.warnings.append(
            f"This clone is shallow, so {commit.day} may be long after the work was done."
            " Run `git fetch --unshallow`, or give --as-of."
        )
    return Period(commit.day, f"when the code was last worked on (commit {commit.name})")


def from_pins(pins: Mapping[Need, Files]) -> Period | None:
    days = [(day, str(need)) for need, files in pins.items() if (day := pinned_on(need, files))]
    return Period(max(days)[0], f"when {max(days)[1]}, the newest pin, came out") if days else None


def not_before_release(period: Period, spec: str) -> Period | None:
    """None where the release's own period, which a recipe has by default, must serve."""
    parsed = parse_spec(spec)
    try:
        first = min(matching_releases(parsed, None), key=lambda release: release.day)
    except (NewerReleaseError, OldReleaseError):
        return None
    if period.day >= first.day:
        return period
    own = options_of(parsed.framework, [first])[0].as_of
    return Period(own, f"as {parsed.framework.title} {first.version} was not out on {period.day}")
