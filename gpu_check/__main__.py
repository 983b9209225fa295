"""Runs every check and writes the report. The kit's `run` script starts it."""

import json
import os
from collections import Counter
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import click

from gpu_check.binaries import binary_checks
from gpu_check.frameworks import find_pythons, framework_checks
from gpu_check.passthrough import passthrough_checks
from gpu_check.programs import STACKBUILD, failure, run
from stackbuild.base.errors import InputError
from stackbuild.model.check import Check

_PATH = click.Path(path_type=Path)
_REPORT_START = b'{\n  "finished":'


@click.command()
@click.option("--store", type=_PATH, required=True, hidden=True)
@click.option("-o", "--output", type=_PATH, default="gpu-report.json", help="The report's file.")
@click.option(
    "--python",
    type=_PATH,
    multiple=True,
    help="An environment to test. By default, those of python3 and python.",
)
@click.option(
    "--binaries",
    type=click.Path(exists=True, path_type=Path),
    multiple=True,
    help="A library or a folder to audit. By default, the frameworks' and the CUDA toolkit's.",
)
@click.option(
    "--seconds",
    type=click.IntRange(1),
    default=150,
    show_default=True,
    help="The time allowed for each framework, and for cuobjdump in all.",
)
def main(
    store: Path, output: Path, python: tuple[Path, ...], binaries: tuple[Path, ...], seconds: int
) -> None:
    """Check the passthrough, the probes and the audit on this machine's GPU."""
    if output.is_file() and not output.read_bytes().startswith(_REPORT_START):
        raise click.BadParameter(f"{output} exists and is not an earlier report.", param_hint="-o")
    try:
        pythons = find_pythons(python)
    except InputError as error:
        raise click.BadParameter(error.message, param_hint="--python") from None
    machine = _machine()
    checks: list[Check] = []

    def write(*, finished: bool) -> None:
        report = {"finished": finished, "machine": machine, "checks": [*map(asdict, checks)]}
        try:
            output.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise click.FileError(str(output), error.strerror) from None

    # Written after every check, since time on a GPU may end without warning.
    write(finished=False)
    for check in chain(
        passthrough_checks(store),
        framework_checks(pythons, seconds),
        binary_checks(pythons, binaries, seconds),
    ):
        checks.append(check)
        write(finished=False)
        detail = check.detail.replace("\n", "\n" + " " * 9)
        click.echo(f"{check.status:7}  {check.name:32}  {detail}")
    write(finished=True)
    counts = Counter(check.status for check in checks)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped"))
    click.echo(f"{totals}. The report is {output}.")
    raise SystemExit(int(counts["failed"] > 0))


def _machine() -> dict[str, object]:
    """Returns `doctor`'s report on this machine, and other facts that could explain a failure."""
    doctor = run([*STACKBUILD, "doctor", "--json"], 60)
    variables = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "STACKBUILD_DRIVER_ROOT")
    return {
        "doctor": json.loads(doctor.stdout) if doctor.exit_code == 0 else failure(doctor),
        "kernel": os.uname().release,
        "devices": sorted(map(str, Path("/dev").glob("nvidia*"))),
        "variables": {name: os.environ.get(name) for name in variables},
    }


main(prog_name="run")
