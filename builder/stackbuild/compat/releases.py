"""The releases that a spec selects, or why there is none."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date, timedelta

from packaging.version import Version

from stackbuild.base.errors import InputError
from stackbuild.base.versions import join_sorted, minor, version_key
from stackbuild.compat.frameworks import Release
from stackbuild.compat.spec import Spec

# A version further ahead of the facts than this many minors is taken for a slip.
_MINORS_AHEAD = 20
# A series that had a release this shortly before the newest may yet get another patch.
_PATCHED_FOR = timedelta(days=365)
_NO_FLOOR = ("<", "<=", "!=")

LookUp = Callable[[Spec], Release | None]
"""Finds the newest release that a spec selects, in the package index."""


class NewerReleaseError(InputError):
    """The release may well exist, but came after the facts were written."""


class OldReleaseError(InputError):
    def __init__(self, spec: Spec, version: str) -> None:
        framework, oldest = spec.framework, spec.framework.releases[0].version
        super().__init__(
            "old-release",
            f"{spec.text} is before {oldest}, the first release on offer. {framework.too_old}",
            f"Ask for {framework.title} {oldest} or later.",
        )
        self.version = version


def up_to_date(spec: Spec, look_up: LookUp | None) -> Spec:
    """If it asks for a release that is newer than the facts, its framework gains that release."""
    framework = spec.framework
    if not look_up or any(Version(known.version) in spec.versions for known in framework.releases):
        return spec
    if not isinstance(_no_such_release(spec), NewerReleaseError):
        return spec
    if not (found := look_up(spec)):
        raise InputError(
            "no-such-release",
            f"No release matches {spec.text}: the package index has no such wheel for Linux.",
            f"Check the version. The last that stackbuild has facts on is "
            f"{framework.releases[-1].version}.",
        )
    releases = sorted([*framework.releases, found], key=lambda release: Version(release.version))
    return replace(spec, framework=replace(framework, releases=releases))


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
    asked = max(floors, key=version_key) if floors else min(ceilings, key=version_key, default="")

    above = (1,) if any(clause.operator == ">" for clause in spec.versions) else ()
    is_next = _is_just_after(version_key(asked) + above, version_key(newest))
    if floors and (is_next or _is_next_patch(asked, spec.framework.releases)):
        return NewerReleaseError(
            "newer-release",
            f"{spec.text} is newer than stackbuild's facts, which end at {title} {newest}.",
            "`stackbuild choose` and `stackbuild lock` look it up in the package index.",
        )
    if version_key(asked) and version_key(asked) <= version_key(oldest):
        return OldReleaseError(spec, asked.removesuffix(".*") if floors else f"<{asked}")
    if same_minor := [version for version in known if minor(version) == minor(asked)]:
        existing = f"{title} {minor(asked)} has the releases {join_sorted(same_minor)}"
    else:
        existing = f"{title} has the releases {join_sorted(map(minor, known))}"
    return InputError(
        "no-such-release", f"No release matches {spec.text}. {existing}.", "Ask for one of those."
    )


def _is_just_after(asked: tuple[int, ...], newest: tuple[int, ...]) -> bool:
    if asked[:1] == (newest[0] + 1,):
        return asked[1:2] <= (_MINORS_AHEAD,)
    return newest < asked and asked[:2] <= (newest[0], newest[1] + _MINORS_AHEAD)


def _is_next_patch(asked: str, releases: Sequence[Release]) -> bool:
    series = [release for release in releases if minor(release.version) == minor(asked)]
    return (
        bool(series)
        and version_key(asked) >= version_key(series[-1].version)
        and series[-1].day + _PATCHED_FOR > releases[-1].day
    )
