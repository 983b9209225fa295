"""Defines the `doctor` command."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stackbuild.app.doctor import examine
from stackbuild.cli import doctor_text
from stackbuild.cli.options import json_option
from stackbuild.cli.output import print_json
from stackbuild.cli.terminal import open_workspace
from stackbuild.doctor.machine import Machine

if TYPE_CHECKING:
    from stackbuild.doctor.environment.examine import Environment, FrameworkReport
    from stackbuild.doctor.replacement import Replacement


@click.command()
@click.option(
    "--host",
    "host_file",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Saved output of nvidia-smi, to look at in place of this machine.",
)
@click.option(
    "--python",
    metavar="PATH",
    type=click.Path(path_type=Path),
    help="An interpreter or an environment's folder to examine. Nothing there is changed.",
)
@json_option
def doctor(host_file: Path | None, python: Path | None, as_json: bool) -> None:
    """Show the GPUs, the driver and which stacks they run, and say what is wrong.

    It exits 0 whatever it finds.
    """
    report = examine(open_workspace(), host_file, python)
    machine, environment, offers = report.machine, report.environment, report.replacements
    if as_json:
        document = _machine_json(machine) | {"findings": [asdict(one) for one in report.findings]}
        print_json(document | {"python": environment and _environment_json(environment, offers)})
        return
    doctor_text.print_machine(machine)
    if environment:
        doctor_text.print_environment(environment)
    else:
        doctor_text.print_stacks(machine)
    doctor_text.print_findings(report.findings)
    doctor_text.print_replacements(offers)


def _machine_json(machine: Machine) -> dict[str, Any]:
    host = machine.host
    return {
        "system": machine.system,
        "driver": host.driver and host.driver.version,
        "cuda": machine.cuda,
        "cuda_allowed": machine.cuda_allowed,
        "gpus": [{"name": gpu.name, "capability": gpu.capability} for gpu in host.gpus],
        "runtimes": [
            {key: getattr(runtime, key) for key in ("name", "ready", "detail", "fix")}
            for runtime in machine.runtimes
        ],
        "disks": [{"path": str(disk.path), "free": disk.free} for disk in machine.disks],
        "stacks": [asdict(stack) for stack in machine.stacks],
    }


def _environment_json(
    environment: "Environment", offers: Sequence["Replacement"]
) -> dict[str, Any]:
    pairs = zip(environment.frameworks, offers, strict=True)
    return {
        "executable": str(environment.python.executable),
        "version": environment.python.version,
        "frameworks": [_framework_json(one) | {"replacement": asdict(new)} for one, new in pairs],
    }


def _framework_json(examined: "FrameworkReport") -> dict[str, Any]:
    install = examined.install
    return {
        "name": install.framework.name,
        "version": install.version,
        "path": str(install.folder),
        "cuda": install.cuda,
        "cudnn": install.cudnn,
        "import": asdict(examined.attempt),
        "libraries": [
            {
                "name": one.name,
                "path": one.found and str(one.found),
                "hides": [*map(str, one.hidden)],
            }
            for one in examined.libraries
        ],
    }


COMMANDS = (doctor,)
