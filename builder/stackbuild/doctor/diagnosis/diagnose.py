"""Matches a log against the rules, and returns its causes with the root cause first."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stackbuild.doctor.diagnosis.advice import Advice, restore_case
from stackbuild.doctor.diagnosis.context import LogContext, deduce, read_context
from stackbuild.doctor.diagnosis.rulebook import SEVEREST_FIRST, Pattern, rulebook
from stackbuild.doctor.diagnosis.signs import Hit, ScanResult, scan
from stackbuild.doctor.diagnosis.text import read_blocks, redact_log, shorten, squeeze, unwrap
from stackbuild.model.finding import Cause, Finding

_SHORT_LINE = 200
_ERROR = re.compile(r"^(?:[\w.]{0,80}(?:Error|Exception)|ERROR|error): .*", re.MULTILINE)

Matches = dict[str, list[Hit]]
"""The circumstances that hold and the rules that apply, each with its evidence."""


@dataclass(frozen=True)
class Harmless:
    evidence: str
    why: str


@dataclass(frozen=True)
class Diagnosis:
    causes: Sequence[Advice]
    """The best rule for each cause, likeliest first."""
    harmless: Sequence[Harmless]
    context: LogContext
    unexplained: str | None
    """The last error, if no finding accounts for it."""

    @property
    def findings(self) -> list[Finding]:
        return [cause.finding for cause in self.causes]


def diagnose(log: Iterable[str], given: Mapping[str, Any] | None = None) -> Diagnosis:
    """Returns the causes behind a log. `given` overrides fields of its `LogContext`."""
    book = rulebook()
    seen = scan(read_blocks(log), book.signs)
    context = replace(read_context(seen.text), **given or {})
    matches = _circumstances(seen, context)
    harmless = [
        Harmless(hits[0].quote, noise.why)
        for noise in book.noise
        if (hits := _apply(noise, seen, matches))
    ]
    loaded = [
        restore_case(name) for hit in matches.get("opened", ()) for name in hit.values.values()
    ]
    matched = [
        Advice(rule, hits, [matches[name][0] for name in rule.when], context, loaded)
        for rule in book.rules
        if (hits := _apply(rule, seen, matches))
    ]
    is_explained = any(one.rule.weight in ("fatal", "symptom") for one in matched)
    unexplained = None if is_explained else _last_error(seen.text, matches)
    return Diagnosis(_rank(matched), harmless, context, unexplained)


def _circumstances(seen: ScanResult, context: LogContext) -> Matches:
    matches: Matches = {}
    stripped = map(str.strip, unwrap(seen.text).split("\n"))
    text = "\n".join(line for line in stripped if 0 < len(line) <= _SHORT_LINE)
    for name, circumstance in rulebook().circumstances.items():
        lines = (re.search(rf"(?m)^(?:{line})$", text) for line in circumstance.lines)
        hits = [Hit(redact_log(line[0].strip()), {}) for line in lines if line]
        if hits := seen.of(circumstance.signs) + hits:
            matches[name] = hits
    for name, reason in deduce(context):
        matches.setdefault(name, []).insert(0, Hit(reason, {}))
    return matches


def _apply(pattern: Pattern, seen: ScanResult, matches: Matches) -> list[Hit]:
    if not pattern.is_allowed(matches):
        return []
    hits = seen.of(pattern.signs) if pattern.signs else matches[pattern.when[0]][:2]
    if hits:
        matches[pattern.name] = hits
    return hits


def _rank(matched: Sequence[Advice]) -> list[Advice]:
    ordered = sorted(matched, key=lambda one: SEVEREST_FIRST.index(one.rule.weight))
    if ordered and ordered[0].rule.weight in ("fatal", "gpu-lost"):
        ordered = [one for one in ordered if one.rule.weight != "symptom"]
    first: dict[Cause, Advice] = {}
    for advice in ordered:
        first.setdefault(advice.rule.cause, advice)
    return list(first.values())


def _last_error(text: str, matches: Matches) -> str | None:
    if not (errors := _ERROR.findall(redact_log(unwrap(text)))):
        return None
    book, start = rulebook(), squeeze(errors[-1][:60])
    quotes = (hit.quote for one in (*book.rules, *book.noise) for hit in matches.get(one.name, ()))
    return None if any(start in squeeze(quote) for quote in quotes) else shorten(errors[-1])
