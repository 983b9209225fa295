"""Defines the `diagnose` command."""

import sys
from dataclasses import asdict

import click

from stackbuild.app.diagnose import diagnose_log
from stackbuild.cli import doctor_text
from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_json
from stackbuild.doctor.diagnosis.context import LogContext


@click.command()
@click.argument("file")
@json_option
def diagnose(file: str, as_json: bool) -> None:
    """Say what is behind an error, a log or a collect_env report. FILE may be -, for a paste.

    It exits 0 whatever it finds.
    """
    if file == "-" and sys.stdin.isatty():
        keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        click.echo(f"Paste the log, and then press {keys} on a line of its own.", err=True)
    diagnosis, offer = diagnose_log(file)
    versions = _versions(diagnosis.context)
    if as_json:
        print_json(
            {
                "findings": [asdict(finding) for finding in diagnosis.findings],
                "harmless": [asdict(noise) for noise in diagnosis.harmless],
                "unexplained": diagnosis.unexplained,
                "versions": versions,
                "replacement": offer and asdict(offer),
            }
        )
        return
    doctor_text.print_diagnosis(diagnosis, versions)
    doctor_text.print_replacements([offer] if offer else [])


def _versions(context: LogContext) -> dict[str, str | None]:
    names = ("framework", "version", "python", "cuda", "toolkit", "cudnn", "cuda_allowed", "system")
    return {name: getattr(context, name) for name in names} | {
        "driver": context.driver.version if context.driver else None,
        "gpu": context.gpu.name if context.gpu else None,
        "capability": context.gpu.capability if context.gpu else None,
    }


COMMANDS = (diagnose,)
