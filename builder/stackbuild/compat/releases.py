"""The releases that a spec selects, or why there is none."""

from datetime import date

from packaging.version import Version

from stackbuild.compat.frameworks import Release
from stackbuild.compat.spec import Spec
from stackbuild.compat.versions import listed, minor, numbers
from stackbuild.errors import InputError

# A version further ahead of the facts than this many minors is taken for a slip.
_MINORS_AHEAD = 6
_NO_FLOOR = ("<", "<=", "!=")


class NewerReleaseError(InputError):
    """The release may well exist, but came after the facts were written."""


def matching_releases(spec: Spec, as_of: date | None) -> list[Release]:
    """Newest first, and never empty."""
    releases = [r for r in spec.framework.releases if Version(r.version) in spec.versions]
    if not releases:
        raise _no_such_release(spec)
    out = [release for release in releases if as_of is None or release.day <= as_of]
    if not out:
        first = min(releases, key=lambda release: release.day)
        raise InputError(
            "release-after-as-of",
            f"{spec.framework.title} {first.version} came out on {first.day}, after as-of {as_of}.",
            f"Set as-of to {first.day} or later, leave it out, or ask for an older release.",
        )
    return out[::-1]


def _no_such_release(spec: Spec) -> InputError:
    title = spec.framework.title
    known = [release.version for release in spec.framework.releases]
    oldest, newest = known[0], known[-1]
    floors = [clause.version for clause in spec.versions if clause.operator not in _NO_FLOOR]
    ceilings = [clause.version for clause in spec.versions if clause.operator in ("<", "<=")]
    asked = max(floors, key=numbers) if floors else min(ceilings, key=numbers, default="")

    above = (1,) if any(clause.operator == ">" for clause in spec.versions) else ()
    if floors and _is_just_after(numbers(asked) + above, numbers(newest)):
        return NewerReleaseError(
            "newer-release",
            f"{spec.text} is newer than {title} {newest}, the last that stackbuild has facts on.",
            f"Ask for {newest}, or upgrade stackbuild.",
        )
    if numbers(asked) and numbers(asked) <= numbers(oldest):
        return InputError(
            "old-release",
            f"{spec.text} is before {oldest}, the first release on offer. {spec.framework.too_old}",
            f"Ask for {title} {oldest} or later.",
        )
    if same_minor := [version for version in known if minor(version) == minor(asked)]:
        existing = f"{title} {minor(asked)} has the releases {listed(same_minor)}"
    else:
        existing = f"{title} has the releases {listed(map(minor, known))}"
    return InputError(
        "no-such-release", f"No release matches {spec.text}. {existing}.", "Ask for one of those."
    )


def _is_just_after(asked: tuple[int, ...], newest: tuple[int, ...]) -> bool:
    if asked[:1] == (newest[0] + 1,):
        return asked[1:2] <= (_MINORS_AHEAD,)
    return newest < asked and asked[:2] <= (newest[0], newest[1] + _MINORS_AHEAD)
