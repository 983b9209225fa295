"""A recipe's `pip:` as uv is given it, with every path and address turned into a wheel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stackbuild.archives.malformed import blaming
from stackbuild.base.errors import InputError
from stackbuild.model.lock import LockedFile
from stackbuild.model.recipe import PipRequirement
from stackbuild.resolve.pypi.problem import Problem
from stackbuild.resolve.pypi.target import applies, parse_named
from stackbuild.resolve.pypi.wheel_files import read_metadata
from stackbuild.resolve.pypi.wheelhouse import Wheelhouse


@dataclass(frozen=True)
class Wanted:
    name: str
    requirement: Requirement
    wheel: LockedFile | None = None
    """Set where the requirement is for one particular file."""
    is_override: bool = False
    """Whether another wheel asks for it by an address, which uv must not follow."""


def prepare(entries: Iterable[PipRequirement], python: str, wheelhouse: Wheelhouse) -> list[Wanted]:
    """Returns the requirements that apply, sorted so that their order does not sway the solver."""
    wanted = []
    for entry in sorted(entries, key=lambda entry: entry.text):
        parsed = None if entry.path else parse_named(entry.text)
        if parsed and not applies(parsed, python):
            continue
        if parsed and not parsed.url:
            wanted.append(Wanted(canonicalize_name(parsed.name), parsed))
            continue
        if entry.path:
            wheel = wheelhouse.from_path(entry.path)
        else:
            wheel = wheelhouse.from_url((parsed and parsed.url) or entry.text)
        wanted.append(
            _given(wheel, entry.name, parsed.extras if parsed else entry.extras, wheelhouse)
        )

    for parent in wanted:  # The list grows, as those wheels may ask for addresses in turn.
        for need in _needs_by_address(parent, python, wheelhouse):
            name = canonicalize_name(need.name)
            given = [entry for entry in wanted if entry.name == name and entry.wheel]
            if not any(x.is_override and need.extras <= x.requirement.extras for x in given):
                wheel = (given and given[0].wheel) or wheelhouse.from_url(str(need.url))
                wanted.append(
                    replace(_given(wheel, name, need.extras, wheelhouse), is_override=True)
                )
    return wanted


def problem_for(wanted: Sequence[Wanted], problem: Problem) -> Problem:
    """Returns `problem` with these requirements added."""
    return replace(
        problem,
        requirements=(*(str(entry.requirement) for entry in wanted), *problem.requirements),
        overrides=tuple(str(entry.requirement) for entry in wanted if entry.is_override),
    )


def _given(
    wheel: LockedFile, name: str | None, extras: Iterable[str], wheelhouse: Wheelhouse
) -> Wanted:
    if name and name != wheel.name:
        raise InputError(
            "bad-requirement",
            f"The source given for {name} holds the package {wheel.name}.",
            "Correct the name under `pip:`.",
        )
    address = wheelhouse.path_of(wheel).as_uri()
    requirement = Requirement(f"{wheel.name}[{','.join(sorted(extras))}] @ {address}")
    return Wanted(wheel.name, requirement, wheel)


def _needs_by_address(parent: Wanted, python: str, wheelhouse: Wheelhouse) -> list[Requirement]:
    if not parent.wheel:
        return []
    with blaming(parent.wheel.filename):
        fields, _ = parse_email(read_metadata(wheelhouse.path_of(parent.wheel)))
    needs = filter(None, map(parse_named, fields.get("requires_dist", ())))
    extras = ("", *parent.requirement.extras)
    return [need for need in needs if need.url and any(applies(need, python, x) for x in extras)]
