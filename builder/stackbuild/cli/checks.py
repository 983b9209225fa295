"""Show a smoke test's results."""

from collections import Counter
from collections.abc import Sequence

import click

from stackbuild.verify.check import Check

_COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


def print_checks(checks: Sequence[Check]) -> None:
    width = max(len(check.name) for check in checks)
    for check in checks:
        status = click.style(check.status.ljust(7), fg=_COLOURS[check.status])
        detail = check.detail.replace("\n", "\n" + " " * (width + 11))
        click.echo(f"{status}  {check.name.ljust(width)}  {detail}")
    counts = Counter(check.status for check in checks)
    click.echo(
        ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
    )
    gpu_checks = [check for check in checks if check.name.lower().startswith("gpu")]
    if gpu_checks and all(check.status == "skipped" for check in gpu_checks):
        click.echo("Nothing was tested on a GPU.")


def exit_code(checks: Sequence[Check]) -> int:
    return int(any(check.status == "failed" for check in checks))
