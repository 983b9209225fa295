"""Hold each requirement against the index: is there a release of it that the stack can install?"""

from collections.abc import Iterable
from datetime import date
from functools import partial

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from stackbuild.base.workers import run_all
from stackbuild.net.simple_index import ListedFile
from stackbuild.project.model import Need, Notes
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.pypi.target import best_wheel

Files = dict[Version, list[ListedFile]]
_AT_ONCE = 8


def list_releases(indexes: Indexes, names: Iterable[str]) -> dict[str, Files]:
    listed: dict[str, Files] = {name: {} for name in sorted(names)}

    def fill(name: str) -> None:
        for file in indexes.files_of(name):
            listed[name].setdefault(file.listed.version, []).append(file.listed)

    run_all([partial(fill, name) for name in listed], _AT_ONCE)
    return listed


def pinned_on(need: Need, releases: Files) -> date | None:
    """When the first version that it allows came out."""
    files = (file for version in need.versions.filter(releases) for file in releases[version])
    days = (file.uploaded for file in files if file.uploaded)
    return min(days, default=None)


def newest_by(day: date, releases: Files) -> Version | None:
    out = (
        version
        for version, files in releases.items()
        if any(file.uploaded and file.uploaded <= day for file in files)
    )
    return max((version for version in out if not version.is_prerelease), default=None)


def is_obtainable(need: Need, releases: Files, python: str) -> bool:
    return any(_installs(releases, version, python) for version in need.versions.filter(releases))


def obtainable(need: Need, releases: Files, python: str, notes: Notes) -> Need | None:
    """`need`, or the nearest release to it that installs without a compiler."""
    if is_obtainable(need, releases, python):
        return need
    usable = [version for version in sorted(releases) if _installs(releases, version, python)]
    asked = list(need.versions.filter(sorted(releases)))
    pin = need.pin
    if need.from_conda and pin and not any(v.release[:1] == pin.release[:1] for v in releases):
        return None  # PyPI's project of this name is another thing.
    finals = [version for version in usable if not version.is_prerelease]
    if not finals:
        return None
    if not (target := asked[-1] if asked else pin):
        return notes.change(need, need.at(""), "the index has no release in that range")
    nearest = next((version for version in finals if version >= target), finals[-1])
    if same_series := [v for v in finals if v.release[:2] == target.release[:2]]:
        nearest = nearest if nearest in same_series else same_series[-1]
    why = f"it has no Linux wheel for Python {python}" if asked else "the index lacks that version"
    return notes.change(need, need.at(f"=={nearest}"), why)


def _installs(releases: Files, version: Version, python: str) -> bool:
    files = [file for file in releases[version] if _allows(file.requires_python, python)]
    if best_wheel([file.filename for file in files if file.is_wheel], python):
        return True
    if all(file.is_wheel for file in files):
        return False
    # Source alone will do for pure Python. Wheels for particular systems show that it is not.
    with_wheels = [other for other in releases if any(file.is_wheel for file in releases[other])]
    witness = min((v for v in with_wheels if v >= version), default=max(with_wheels, default=None))
    wheels = [file.filename for file in releases[witness] if file.is_wheel] if witness else []
    return not wheels or any(name.endswith("-none-any.whl") for name in wheels)


def _allows(requires_python: str | None, python: str) -> bool:
    try:
        return f"{python}.99" in SpecifierSet(requires_python or "")
    except InvalidSpecifier:  # Installers ignore these too.
        return True
