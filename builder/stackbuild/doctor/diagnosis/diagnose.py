"""From a log to its causes, the root first."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stackbuild.doctor.diagnosis.advice import Advice, spelt
from stackbuild.doctor.diagnosis.deductions import deduced
from stackbuild.doctor.diagnosis.rulebook import HEAVIEST_FIRST, Pattern, rulebook
from stackbuild.doctor.diagnosis.setting import Setting, read_setting
from stackbuild.doctor.diagnosis.signs import Hit, Sightings, scan
from stackbuild.doctor.diagnosis.text import blocks, redacted, shortened, squeezed, unwrapped
from stackbuild.model.finding import Cause, Finding

_MOST_QUOTES, _SHORT_LINE = 4, 200
_ERROR = re.compile(r"^(?:[\w.]{0,80}(?:Error|Exception)|ERROR|error): .*", re.MULTILINE)

Holding = dict[str, list[Hit]]
"""The circumstances that hold and the rules that apply, each with its evidence."""


@dataclass(frozen=True)
class Harmless:
    evidence: str
    why: str


@dataclass(frozen=True)
class Diagnosis:
    causes: Sequence[Advice]
    """One for each cause, likeliest first."""
    findings: Sequence[Finding]
    """The same, in words."""
    harmless: Sequence[Harmless]
    setting: Setting
    unexplained: str | None
    """The last error, if no finding accounts for it."""


def diagnose(log: Iterable[str], given: Mapping[str, Any] | None = None) -> Diagnosis:
    """`given` holds fields of `Setting` that the caller knows better than the log does."""
    book = rulebook()
    seen = scan(blocks(log), book.signs)
    setting = replace(read_setting(seen.text), **given or {})
    holding = _circumstances(seen, setting)
    harmless = [
        Harmless(hits[0].quote, noise.why)
        for noise in book.noise
        if (hits := _apply(noise, seen, holding))
    ]
    loaded = [spelt(name) for hit in holding.get("opened", ()) for name in hit.values.values()]
    applying = [
        Advice(rule, hits, setting, loaded)
        for rule in book.rules
        if (hits := _apply(rule, seen, holding))
    ]
    causes = _ranked(applying)
    is_explained = any(one.rule.weight in ("fatal", "symptom") for one in applying)
    return Diagnosis(
        causes,
        [_finding(advice, holding) for advice in causes],
        harmless,
        setting,
        None if is_explained else _last_error(seen.text, holding),
    )


def _circumstances(seen: Sightings, setting: Setting) -> Holding:
    holding: Holding = {}
    stripped = map(str.strip, unwrapped(seen.text).split("\n"))
    text = "\n".join(line for line in stripped if 0 < len(line) <= _SHORT_LINE)
    for name, circumstance in rulebook().circumstances.items():
        lines = (re.search(rf"(?m)^(?:{line})$", text) for line in circumstance.lines)
        hits = [Hit(redacted(line[0].strip()), {}) for line in lines if line]
        if hits := seen.of(circumstance.signs) + hits:
            holding[name] = hits
    for name, reason in deduced(setting):
        holding.setdefault(name, []).insert(0, Hit(reason, {}))
    return holding


def _apply(pattern: Pattern, seen: Sightings, holding: Holding) -> list[Hit]:
    if not pattern.is_allowed(holding):
        return []
    hits = seen.of(pattern.signs) if pattern.signs else holding[pattern.when[0]][:2]
    if hits:
        holding[pattern.name] = hits
    return hits


def _ranked(applying: Sequence[Advice]) -> list[Advice]:
    ordered = sorted(applying, key=lambda one: HEAVIEST_FIRST.index(one.rule.weight))
    if ordered and ordered[0].rule.weight in ("fatal", "gpu-lost"):
        ordered = [one for one in ordered if one.rule.weight != "symptom"]
    first: dict[Cause, Advice] = {}
    for advice in ordered:
        first.setdefault(advice.rule.cause, advice)
    return list(first.values())


def _finding(advice: Advice, holding: Holding) -> Finding:
    rule = advice.rule
    return Finding(
        rule.cause,
        re.sub(r"^the ", "The ", rule.summary.format_map(advice)),
        "\n".join(dict.fromkeys(filter(None, _evidence(advice, holding)))),
        rule.fix.format_map(advice),
        tuple(advice.names or re.findall(r"^[\w-]+", rule.pin or "")),
    )


def _evidence(advice: Advice, holding: Holding) -> Iterator[str]:
    yield from [*dict.fromkeys(hit.quote for hit in advice.hits)][:_MOST_QUOTES]
    yield from (holding[name][0].quote for name in advice.rule.when)


def _last_error(text: str, holding: Holding) -> str | None:
    if not (errors := _ERROR.findall(redacted(unwrapped(text)))):
        return None
    book, start = rulebook(), squeezed(errors[-1][:60])
    quotes = (hit.quote for one in (*book.rules, *book.noise) for hit in holding.get(one.name, ()))
    return None if any(start in squeezed(quote) for quote in quotes) else shortened(errors[-1])
