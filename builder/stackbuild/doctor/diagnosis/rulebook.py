"""Loads the files in rules/, whose keys are the fields of these records."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args

from stackbuild.base import toml
from stackbuild.model.finding import Cause

Weight = Literal["fatal", "gpu-lost", "warning", "symptom"]
SEVEREST_FIRST = get_args(Weight)

_FOLDER = Path(__file__).with_name("rules")
# Among rules of equal weight, the earlier one is closer to the root cause.
_FILES = ("installing", "driver", "containers", "builds", "dependencies", "libraries", "running")


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """The conditions under which a rule or a harmless message matches."""

    name: str
    sample: str
    signs: Sequence[str] = ()
    """Any one of them matches. If there are none, `when` alone decides and is the evidence."""
    when: Sequence[str] = ()
    """Circumstances that must all hold."""
    unless: Sequence[str] = ()
    """Circumstances that rule it out, and earlier rules or noise that would explain it."""

    def is_allowed(self, matches: Collection[str]) -> bool:
        return all(c in matches for c in self.when) and not any(c in matches for c in self.unless)


@dataclass(frozen=True, kw_only=True)
class Noise(Pattern):
    why: str


@dataclass(frozen=True, kw_only=True)
class Rule(Pattern):
    cause: Cause
    weight: Weight = "fatal"
    """A symptom has several causes, so it is reported only if nothing more severe explains it."""
    summary: str
    fix: str
    """Braces here and in `summary` name a value from the sign, or a placeholder in advice.py."""
    pin: str | None = None
    """The requirement that fixes it, unless the facts on the release have a tighter one."""
    release: str | None = None
    """The last TensorFlow that runs such code, which the suggested stack then uses."""


@dataclass(frozen=True)
class Circumstance:
    signs: Sequence[str] = ()
    lines: Sequence[str] = ()
    """Regular expressions for whole lines that are too short to be signs."""


@dataclass(frozen=True)
class Rulebook:
    rules: Sequence[Rule]
    noise: Sequence[Noise]
    circumstances: Mapping[str, Circumstance]

    @property
    def signs(self) -> list[str]:
        groups = self.circumstances.values(), self.rules, self.noise
        return [sign for group in groups for one in group for sign in one.signs]


@cache
def rulebook() -> Rulebook:
    return Rulebook(
        [Rule(name=name, **row) for file in _FILES for name, row in _read(file).items()],
        [Noise(name=name, **row) for name, row in _read("noise").items()],
        {name: Circumstance(**row) for name, row in _read("circumstances").items()},
    )


def _read(name: str) -> dict[str, Any]:
    return toml.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
