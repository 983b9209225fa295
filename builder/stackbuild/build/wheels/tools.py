"""Chooses the build tools for a source package, and builds it with the first set that works."""

import shutil
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from stackbuild.base.errors import StackbuildError
from stackbuild.base.holds import temporary_folder
from stackbuild.build.wheels.attempt import run_build
from stackbuild.build.wheels.checks import check_wheel, looks_incomplete
from stackbuild.build.wheels.runner import Runner
from stackbuild.build.wheels.source import SourcePackage
from stackbuild.resolve.wheel_builder import BuildFailedError, GetWheels

_WITH_PKG_RESOURCES = "setuptools<81"
_SCHEMES = ("https", "git+https")
_MOST_ROUNDS = 4
"""How often a backend may ask for more tools. One that is given what it asked for seldom does."""


class NoToolsError(BuildFailedError):
    """No versions of the build tools fit the requirements."""


def build_wheel(
    runner: Runner, source: SourcePackage, get_wheels: GetWheels, day: date | None, into: Path
) -> Path:
    """Builds with the tools released by `day`, and with the newest ones if those cannot do it."""

    def build(day: date | None, *extra: str) -> Path:
        return _build_with(runner, source, [*source.requires, *extra], get_wheels, day, into)

    failures: list[BuildFailedError] = []
    doubtful = None
    for last_day in dict.fromkeys([day, None]):
        try:
            wheel = build(last_day)
        except BuildFailedError as failure:
            failures.append(failure)
            continue
        if doubtful and doubtful != wheel:
            doubtful.unlink()
        if not last_day or not looks_incomplete(wheel):
            return wheel
        doubtful = wheel
    if "pkg_resources" in failures[-1].reason and not doubtful:
        try:
            return build(None, _WITH_PKG_RESOURCES)
        except BuildFailedError as failure:
            failures.append(failure)
    if doubtful:
        return doubtful
    # A build's own output explains more than a lack of other tools to try.
    raise min(reversed(failures), key=lambda failure: isinstance(failure, NoToolsError))


def _build_with(
    runner: Runner,
    source: SourcePackage,
    requires: list[str],
    get_wheels: GetWheels,
    day: date | None,
    into: Path,
) -> Path:
    for _ in range(_MOST_ROUNDS):
        try:
            wanted = _checked(requires, source)
            tools = get_wheels(wanted, runner.python, day) if wanted else ()
        except StackbuildError as error:
            if error.code != "conflict":
                raise
            raise NoToolsError(source.label, f"no build tools fit. {error.message}") from None
        with temporary_folder() as work:
            result = run_build(runner, source, requires, tools, work)
            if isinstance(result, Path):
                check_wheel(result, source)
                return Path(shutil.copyfile(result, into / result.name))
        requires = [*requires, *result]
    raise BuildFailedError(source.label, "its build keeps asking for more tools.")


def _checked(requires: Sequence[str], source: SourcePackage) -> list[str]:
    """Returns plain requirements. They come from the package, so none may name a host's file."""
    checked = []
    for text in requires:
        try:
            requirement = Requirement(text.strip())
        except InvalidRequirement:
            requirement = None
        if not requirement or (requirement.url or "https://").split("://")[0] not in _SCHEMES:
            reason = f"its build requires {text!r:.200}, which is not a package of an index."
            raise BuildFailedError(source.label, reason)
        checked.append(str(requirement))
    return list(dict.fromkeys(checked))
