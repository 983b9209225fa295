"""doctor: this machine, what it can run, and what is wrong with a Python environment."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stackbuild.base.settings import load_settings
from stackbuild.cli.output import json_option, print_json
from stackbuild.cli.terminal import Terminal

if TYPE_CHECKING:
    from stackbuild.doctor.environment.examine import Environment, Examined
    from stackbuild.doctor.machine import Machine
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
    from stackbuild.cli import doctor_text
    from stackbuild.doctor.machine import saved_machine, this_machine

    machine = saved_machine(host_file) if host_file else this_machine(load_settings())
    findings, environment, offers = list(machine.findings), None, []
    if python:
        from stackbuild.doctor.environment.examine import examine_environment

        environment = examine_environment(python, machine.host, Terminal(), is_here=not host_file)
        # The environment is what was asked about, so it comes first.
        findings = [found for one in environment.frameworks for found in one.findings] + findings
        offers = _replacements(environment, machine, host_file)
    if as_json:
        document = _machine_json(machine) | {"findings": [asdict(one) for one in findings]}
        print_json(document | {"python": environment and _environment_json(environment, offers)})
        return
    doctor_text.print_machine(machine)
    if environment:
        doctor_text.print_environment(environment)
    else:
        doctor_text.print_stacks(machine)
    doctor_text.print_findings(findings)
    doctor_text.print_replacements(offers)


def _replacements(
    environment: "Environment", machine: "Machine", host_file: Path | None
) -> list["Replacement"]:
    from stackbuild.doctor.replacement import replacement

    return [
        replacement(
            one.install.framework.name,
            one.install.version,
            machine.host,
            python=environment.python.markers["python_version"],
            windows=os.name == "nt",
            host_options=("--host", str(host_file)) if host_file else (),
        )
        for one in environment.frameworks
    ]


def _machine_json(machine: "Machine") -> dict[str, Any]:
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


def _environment_json(environment: "Environment", offers: list["Replacement"]) -> dict[str, Any]:
    pairs = zip(environment.frameworks, offers, strict=True)
    return {
        "executable": str(environment.python.executable),
        "version": environment.python.version,
        "frameworks": [_framework_json(one) | {"replacement": asdict(new)} for one, new in pairs],
    }


def _framework_json(examined: "Examined") -> dict[str, Any]:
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
