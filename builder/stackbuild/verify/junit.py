"""Writes checks as JUnit XML, which CI servers show as tests."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from stackbuild.model.check import Check

# XML 1.0 cannot hold these even as references, and a crash's output is full of them.
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {"passed": "system-out", "failed": "failure", "skipped": "skipped"}


def junit_report(stack: str, checks: Sequence[Check]) -> bytes:
    stack, counts = _escape_controls(stack), Counter(check.status for check in checks)
    totals = {"tests": str(len(checks)), "failures": str(counts["failed"]), "errors": "0"}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        root, "testsuite", totals, name=stack, skipped=str(counts["skipped"])
    )
    for check in checks:
        case = ElementTree.SubElement(
            suite, "testcase", classname=stack, name=_escape_controls(check.name)
        )
        outcome = ElementTree.SubElement(case, _ELEMENTS[check.status])
        outcome.text = _escape_controls(check.detail)
        if check.status != "passed":
            outcome.set("message", outcome.text.partition("\n")[0])
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _escape_controls(text: str) -> str:
    return _FORBIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
