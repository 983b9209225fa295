"""A release's wheels and metadata, read from the package index without downloading it."""

import re
from collections.abc import Sequence
from datetime import date

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.compat.frameworks import pythons_in
from stackbuild.compat.newer import PublishedVersion
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.resolve.pypi.index_files import IndexFiles
from stackbuild.resolve.pypi.indexes import Indexes, IndexFile
from stackbuild.resolve.pypi.target import applies, best_wheel

_EXTRA = re.compile(r'extra == "([^"]+)"')


class Publications:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        client, mirrors = Client(settings, reporter), load_mirrors()
        self._indexes = Indexes(client, mirrors, None)
        self._files = IndexFiles(client, Downloads(settings, mirrors, reporter), reporter)
        self._reporter = reporter
        self._wheels: dict[str, dict[Version, list[IndexFile]]] = {}
        self._read: dict[tuple[str, Version], PublishedVersion | None] = {}

    def find(self, project: str, versions: SpecifierSet) -> PublishedVersion | None:
        """The newest that has a wheel for a stack."""
        project = canonicalize_name(project)
        if project not in self._wheels:
            self._wheels[project] = self._by_version(project)
        for version in sorted(versions.filter(self._wheels[project]), reverse=True):
            if (project, version) not in self._read:
                self._read[project, version] = self._published(self._wheels[project][version])
            if published := self._read[project, version]:
                return published
        return None

    def _by_version(self, project: str) -> dict[Version, list[IndexFile]]:
        wheels: dict[Version, list[IndexFile]] = {}
        for file in self._indexes.files_of(project):
            listed, version = file.listed, file.listed.version
            if listed.is_wheel and not (listed.is_yanked or version.is_prerelease or version.local):
                wheels.setdefault(version, []).append(file)
        return wheels

    def _published(self, wheels: Sequence[IndexFile]) -> PublishedVersion | None:
        try:
            fitting = _wheel_for_each_python(wheels)
            if not fitting:
                return None
            python, wheel = next(iter(fitting.items()))
            fields, _ = parse_email(self._files.metadata(wheel))
            needs = [Requirement(text) for text in fields.get("requires_dist", ())]
        except ValueError:
            message = f"The metadata of {wheels[0].listed.filename} cannot be read."
            raise StackbuildError("bad-index", message, "Try another mirror.") from None
        days = [day for file in fitting.values() if (day := file.listed.uploaded)]
        if not days:
            name = wheel.listed.filename
            self._reporter.warn(f"The index gives no date for {name}, so today's counts.")
        return PublishedVersion(
            version=str(wheel.listed.version),
            day=min(days, default=date.today()),
            pythons=frozenset(fitting),
            requires=lambda extras: [
                need for need in needs if any(applies(need, python, e) for e in ("", *extras))
            ],
            extras=sorted({extra for need in needs for extra in _EXTRA.findall(str(need.marker))}),
        )


def _wheel_for_each_python(wheels: Sequence[IndexFile]) -> dict[str, IndexFile]:
    fitting = {}
    for python in pythons_in(".."):
        allowed = {
            w.listed.filename: w
            for w in wheels
            if python in SpecifierSet(w.listed.requires_python or "")
        }
        if best := best_wheel(allowed, python):
            fitting[python] = allowed[best]
    return fitting
