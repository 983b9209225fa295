"""A recipe's `pip:` as uv is given it, with every path and address turned into a wheel."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stackbuild.errors import InputError
from stackbuild.lock.model import LockedFile
from stackbuild.lock.target import applies
from stackbuild.lock.wheelhouse import Wheelhouse
from stackbuild.recipe.model import PipRequirement


@dataclass(frozen=True)
class Wanted:
    name: str
    requirement: Requirement
    wheel: LockedFile | None = None
    """Set where the requirement is for one particular file."""


def prepare(entries: Iterable[PipRequirement], python: str, wheelhouse: Wheelhouse) -> list[Wanted]:
    """Sorted, so that the order of a recipe's lines does not sway the solver."""
    wanted = []
    for entry in sorted(entries, key=lambda entry: entry.text):
        parsed = None if entry.path else _parsed(entry.text)
        if parsed and not applies(parsed, python):
            continue
        if parsed and not parsed.url:
            wanted.append(Wanted(canonicalize_name(parsed.name), parsed))
            continue
        if entry.path:
            wheel = wheelhouse.from_path(entry.path)
        else:
            wheel = wheelhouse.from_url((parsed and parsed.url) or entry.text)
        if entry.name and entry.name != wheel.name:
            raise InputError(
                "bad-requirement",
                f"The source given for {entry.name} holds the package {wheel.name}.",
                "Correct the name under `pip:`.",
            )
        extras = ",".join(sorted(parsed.extras if parsed else entry.extras))
        address = wheelhouse.path_of(wheel).as_uri()
        wanted.append(Wanted(wheel.name, Requirement(f"{wheel.name}[{extras}] @ {address}"), wheel))
    return wanted


def projects_of(entries: Iterable[PipRequirement]) -> set[str]:
    """Those that an index is to supply."""
    parsed = filter(None, (_parsed(entry.text) for entry in entries if not entry.path))
    return {canonicalize_name(requirement.name) for requirement in parsed if not requirement.url}


def _parsed(text: str) -> Requirement | None:
    """None for a bare address."""
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None
