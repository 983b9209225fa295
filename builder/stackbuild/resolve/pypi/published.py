"""Describes a project's releases from the package index, without downloading their wheels."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.compat.frameworks import pythons_in
from stackbuild.compat.newer import PublishedVersion
from stackbuild.net.simple_index import IndexFile
from stackbuild.resolve.pypi.index_files import bad_metadata_error
from stackbuild.resolve.pypi.wheels import applies, best_wheel
from stackbuild.resolve.solvers import Solvers

_EXTRA = re.compile(r'extra == "([^"]+)"')


class PublishedReleases:
    def __init__(self, solvers: Solvers) -> None:
        self._solvers = solvers
        self._describe = cache(self._describe_release)

    def find(self, project: str, versions: SpecifierSet) -> PublishedVersion | None:
        """Returns the newest of `versions` that has a wheel for some stack."""
        project = canonicalize_name(project)
        allowed = versions.filter({wheel.version for wheel in self._wheels(project)})
        releases = (self._describe(project, version) for version in sorted(allowed, reverse=True))
        return next(filter(None, releases), None)

    def _wheels(self, project: str) -> Iterator[IndexFile]:
        for file in self._solvers.indexes.files_of(project):
            version = file.version
            if file.is_wheel and not (file.is_yanked or version.is_prerelease or version.local):
                yield file

    def _describe_release(self, project: str, version: Version) -> PublishedVersion | None:
        wheels = [wheel for wheel in self._wheels(project) if wheel.version == version]
        try:
            fitting = _wheel_for_each_python(wheels)
            if not fitting:
                return None
            python, wheel = next(iter(fitting.items()))
            fields, _ = parse_email(self._solvers.files.metadata(wheel))
            needs = [Requirement(text) for text in fields.get("requires_dist", ())]
        except ValueError:
            raise bad_metadata_error(wheels[0]) from None
        days = [day for file in fitting.values() if (day := file.uploaded)]
        if not days:
            warning = f"The index gives no date for {wheel.filename}, so today's date is used."
            self._solvers.client.reporter.warn(warning)
        return PublishedVersion(
            version=str(wheel.version),
            day=min(days, default=date.today()),
            pythons=frozenset(fitting),
            requires=lambda extras: [need for need in needs if applies(need, python, extras)],
            extras=sorted({extra for need in needs for extra in _EXTRA.findall(str(need.marker))}),
        )


def _wheel_for_each_python(wheels: Sequence[IndexFile]) -> dict[str, IndexFile]:
    fitting = {}
    for python in pythons_in(".."):
        allowed = {w.filename: w for w in wheels if python in SpecifierSet(w.requires_python or "")}
        if best := best_wheel(allowed, python):
            fitting[python] = allowed[best]
    return fitting
