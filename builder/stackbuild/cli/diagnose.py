"""diagnose: the causes behind an error log."""

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stackbuild.base.errors import InputError
from stackbuild.base.files import CHUNK, decoded
from stackbuild.cli.output import json_option, print_json

if TYPE_CHECKING:
    from stackbuild.doctor.diagnosis.diagnose import Diagnosis
    from stackbuild.doctor.diagnosis.setting import Setting


@click.command()
@click.argument("file")
@json_option
def diagnose(file: str, as_json: bool) -> None:
    """Say what is behind an error, a log or a collect_env report. FILE may be -, for a paste.

    It exits 0 whatever it finds.
    """
    from stackbuild.cli import doctor_text
    from stackbuild.doctor.diagnosis.stacks import avoiding_stack

    diagnosis = _read(file)
    offer, versions = avoiding_stack(diagnosis), _versions(diagnosis.setting)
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


def _read(file: str) -> "Diagnosis":
    from stackbuild.doctor.diagnosis.diagnose import diagnose
    from stackbuild.doctor.diagnosis.text import check_length

    if file == "-" and sys.__stdin__ is None:
        hint = "Give the log's path, or pipe the log in."
        raise InputError("file-unreadable", "Cannot read the standard input: it is closed.", hint)
    if file == "-" and sys.stdin.isatty():
        keys = "Ctrl-Z and Enter" if sys.platform == "win32" else "Ctrl-D"
        click.echo(f"Paste the log, and then press {keys} on a line of its own.", err=True)
    try:
        check_length(0 if file == "-" else Path(file).stat().st_size)
        with click.open_file(file, "rb") as log:
            diagnosis = diagnose(decoded(iter(partial(log.read, CHUNK), b""), "replace"))
    except OSError as error:
        message = f"Cannot read {file[:200]}: {error.strerror}."
        raise InputError("file-unreadable", message, "Check the path, or paste with -.") from None
    return diagnosis


def _versions(setting: "Setting") -> dict[str, str | None]:
    names = ("framework", "version", "python", "cuda", "toolkit", "cudnn", "cuda_allowed", "system")
    return {name: getattr(setting, name) for name in names} | {
        "driver": setting.driver.version if setting.driver else None,
        "gpu": setting.gpu.name if setting.gpu else None,
        "capability": setting.gpu.capability if setting.gpu else None,
    }


COMMANDS = (diagnose,)
