"""Finds a framework's dependencies that are missing, too old or too new."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackbuild.base.versions import in_ranges, join_sorted, version_key
from stackbuild.doctor.environment.install import Install, PipPackage
from stackbuild.doctor.environment.interpreter import ImportResult
from stackbuild.model.finding import Finding


@dataclass(frozen=True)
class _Limit:
    name: str
    versions: SpecifierSet
    why: str


def check_versions(install: Install, attempt: ImportResult) -> Iterator[Finding]:
    declared = [*_declared_limits(install)]
    # Conda's packagers change a framework's limits without updating its metadata.
    is_repackaged = attempt.imported and any(o.installer == "conda" for o in install.owners)
    limits = [*_known_limits(install), *(() if is_repackaged else declared)]
    broken: dict[str, tuple[PipPackage, _Limit]] = {}
    for limit in limits:
        if (package := install.env.get(limit.name)) and not _meets(package, limit.versions):
            broken.setdefault(limit.name, (package, limit))
    for name, (package, limit) in broken.items():
        ranges = (str(other.versions) for other in (*limits, *declared) if other.name == name)
        wanted = f"{name}{SpecifierSet(','.join(ranges))}"
        fix = (
            install.env.conda_install(wanted)
            if package.installer == "conda"
            else install.env.pip("install", wanted)
        )
        yield Finding(
            "dependency-drift",
            f"{name} {package.version} is too {_old_or_new(package, limit)} for {install.title}.",
            f"{install.title} needs {name}{limit.versions}. {limit.why}",
            f"Install a compatible version:\n{fix}",
            (name,),
        )


def check_missing(install: Install, attempt: ImportResult) -> Iterator[Finding]:
    """Reports missing dependencies, but only if the import lacked one, as many are unused."""
    if attempt.imported or "No module named" not in attempt.output:
        return
    if limits := [one for one in _declared_limits(install) if not install.env.get(one.name)]:
        wanted = (f"{limit.name}{limit.versions}" for limit in limits)
        yield Finding(
            "dependency-missing",
            f"{install.title} needs packages that are not installed.",
            f"Its metadata asks for {join_sorted(limit.name for limit in limits)}.",
            f"Install them:\n{install.env.pip('install', *wanted)}",
        )


def _known_limits(install: Install) -> Iterator[_Limit]:
    for known in install.framework.breaks:
        if install.release and in_ranges(install.release, known.releases):
            for wanted in map(Requirement, (*known.pip, *known.conda)):
                yield _Limit(canonicalize_name(wanted.name), wanted.specifier, known.why)


def _declared_limits(install: Install) -> Iterator[_Limit]:
    markers = {**install.env.python.markers, "extra": ""}
    for owner in install.owners:
        for line in owner.requires if owner.version.partition("+")[0] == install.release else ():
            with suppress(InvalidRequirement):  # Old metadata has lines that today's rules refuse.
                wanted = Requirement(line)
                if not wanted.marker or wanted.marker.evaluate(markers):
                    name = canonicalize_name(wanted.name)
                    yield _Limit(name, wanted.specifier, "Its own metadata says so.")


def _meets(package: PipPackage, versions: SpecifierSet) -> bool:
    try:
        return versions.contains(Version(package.version), prereleases=True)
    except InvalidVersion:
        return True


def _old_or_new(package: PipPackage, limit: _Limit) -> str:
    unmet = next(one for one in limit.versions if not _meets(package, SpecifierSet(str(one))))
    return "old" if version_key(package.version) < version_key(unmet.version) else "new"
