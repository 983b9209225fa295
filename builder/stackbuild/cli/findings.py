"""Prints findings, and the labelled rows that `doctor` and `diagnose` show."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from stackbuild.model.finding import Finding

if TYPE_CHECKING:
    from stackbuild.doctor.replacement import Replacement

_LABEL, _WIDTH = 10, 100


def print_findings(findings: Sequence[Finding]) -> None:
    if not findings:
        click.secho("\nNothing was found wrong.", fg="green")
    for finding in findings:
        click.echo(f"\n{click.style(finding.cause, fg='red', bold=True)}: {finding.summary}")
        print_row("  seen", *finding.evidence.splitlines())
        print_row("  fix", *finding.fix.splitlines())


def print_replacements(replacements: Sequence["Replacement"]) -> None:
    for replacement in replacements:
        click.echo(f"\nTo replace it with a stack: {replacement.summary}")
        for command in replacement.commands:
            click.echo(f"  {command}")


def wrap(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH - _LABEL, break_on_hyphens=False)


def print_row(label: str, *lines: str, colour: str | None = None) -> None:
    for line in lines:
        click.echo(click.style(label.ljust(_LABEL), fg=colour, bold=True) + line)
        label = ""
