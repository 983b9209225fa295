"""What doctor and diagnose print for a person."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from stackbuild.base.units import format_size
from stackbuild.model.finding import Finding

if TYPE_CHECKING:
    from stackbuild.doctor.diagnosis.diagnose import Diagnosis
    from stackbuild.doctor.environment.examine import Environment, FrameworkReport
    from stackbuild.doctor.machine import Machine
    from stackbuild.doctor.replacement import Replacement

_LABEL, _WIDTH = 10, 100
_READY = {True: "ready", False: "not ready", None: "unknown"}
_RUNS = {"native": "green", "jit": "yellow", "unknown": "yellow", "no": "red"}
_CEILING = "That is the driver's ceiling, not an installed toolkit. Each stack brings its own CUDA."


def print_machine(machine: "Machine") -> None:
    host = machine.host
    if machine.system:
        _row("system", machine.system)
    for gpu in host.gpus:
        could_be = " or ".join(capability or "unknown" for capability in gpu.capabilities)
        _row("GPU", f"{gpu.name}, capability {could_be}")
    if any(gpu.name.endswith("...") and not gpu.capability for gpu in host.gpus):
        _row("", "The table cuts that name short. `nvidia-smi -q` gives it whole.")
    if not host.gpus:
        is_mac = (machine.system or "").startswith("macOS")
        why = "macOS has no CUDA." if is_mac else "Either there is none, or it has no driver."
        _row("GPU", f"none of NVIDIA's found. {why}")
    if host.driver:
        _row("driver", host.driver.version + (", for Windows" if host.driver.windows else ""))
    if machine.cuda_allowed:
        source = "" if machine.cuda else ", by the driver's number"
        _row("CUDA", f"up to {machine.cuda_allowed}{source}", _CEILING)
    has_one = any(runtime.ready for runtime in machine.runtimes)
    is_told = any(finding.cause == "no-runtime" for finding in machine.findings)
    for runtime in machine.runtimes:
        spare = " It is not needed." if has_one and not runtime.ready else ""
        _row(runtime.name, f"{_READY[runtime.ready]}: {runtime.detail}{spare}")
        if runtime.fix and not has_one and not is_told:
            _row("", *runtime.fix.splitlines())
    for disk in machine.disks:
        _row("disk", f"{format_size(disk.free)} free for {disk.path}")


def print_stacks(machine: "Machine") -> None:
    groups = defaultdict(list)
    for stack in machine.stacks:
        groups[stack.runs, stack.why_not].append(stack.name)
    click.echo("\nThe catalogue's stacks:")
    for runs, colour in _RUNS.items():
        for (own, why_not), names in groups.items():
            if own == runs:
                _row(runs, *_wrapped(", ".join(names)), colour=colour)
                note = why_not or ("The first start is slow." if runs == "jit" else "")
                _row("", *(click.style(f"  {line}", dim=True) for line in _wrapped(note)))


def print_environment(environment: "Environment") -> None:
    click.echo()
    _row("Python", f"{environment.python.version}, {environment.python.executable}")
    if not environment.frameworks:
        _row("framework", "none: TensorFlow, PyTorch, JAX and ONNX Runtime are all absent.")
        _row("", "`stackbuild choose FRAMEWORK` picks a stack for one.")
    for examined in environment.frameworks:
        _print_framework(examined)


def print_findings(findings: Sequence[Finding]) -> None:
    if not findings:
        click.secho("\nNothing was found wrong.", fg="green")
    for finding in findings:
        click.echo(f"\n{click.style(finding.cause, fg='red', bold=True)}: {finding.summary}")
        _row("  seen", *finding.evidence.splitlines())
        _row("  fix", *finding.fix.splitlines())


def print_diagnosis(diagnosis: "Diagnosis", versions: Mapping[str, str | None]) -> None:
    told = [f"{name.replace('_', ' ')} {value}" for name, value in versions.items() if value]
    _row("log", *_wrapped(", ".join(told) or "It names no versions."))
    if diagnosis.findings:
        print_findings(diagnosis.findings)
    for noise in diagnosis.harmless:
        click.echo(f"\n{click.style('harmless', fg='green', bold=True)}: {noise.why}")
        _row("  seen", noise.evidence)
    if diagnosis.unexplained:
        click.echo(
            "\nThe last error is not one that stackbuild knows. It may be the program's own:"
        )
        _row("  seen", diagnosis.unexplained)
    elif not diagnosis.findings:
        click.echo("\nNo known problem shows in this log.")
    if not diagnosis.findings:
        click.echo("`stackbuild doctor --python PATH` examines the environment itself.")


def print_replacements(offers: Sequence["Replacement"]) -> None:
    for offer in offers:
        click.echo(f"\nTo replace it with a stack: {offer.summary}")
        for command in offer.commands:
            click.echo(f"  {command}")


def _print_framework(examined: "FrameworkReport") -> None:
    install, attempt = examined.install, examined.attempt
    cudnn = f" and cuDNN {install.cudnn}" if install.cudnn else ""
    built = (
        f"CUDA {install.cuda or 'of an unknown version'}{cudnn}" if install.for_gpu else "the CPU"
    )
    _row("framework", f"{install.title}, built for {built}", str(install.folder))
    if not attempt.imported:
        _row("import", f"fails: it {attempt.ending or 'ended early'}. --json has its output.")
    elif attempt.gpus is not None:
        _row("import", f"works, and it sees {attempt.gpus or 'no'} GPU{'s' * (attempt.gpus > 1)}")
    else:
        _row(
            "import",
            f"works, but the search for GPUs {attempt.ending}" if attempt.ending else "works",
        )
    width = max((len(library.name) for library in examined.libraries), default=0)
    missing = click.style("missing", fg="red")
    _row("needs", *(f"{one.name:{width}}  {one.found or missing}" for one in examined.libraries))


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH - _LABEL, break_on_hyphens=False)


def _row(label: str, *lines: str, colour: str | None = None) -> None:
    for line in lines:
        click.echo(click.style(label.ljust(_LABEL), fg=colour, bold=True) + line)
        label = ""
