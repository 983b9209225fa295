"""What a machine has, what is wrong with it, and which of the catalogue's stacks it runs."""

import platform
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.base.errors import FREE_SPACE
from stackbuild.base.files import nearest_existing
from stackbuild.base.settings import Settings
from stackbuild.base.units import format_size
from stackbuild.compat import drivers
from stackbuild.compat.host import Host, SmiReport
from stackbuild.compat.kernels import Runs
from stackbuild.doctor import readiness
from stackbuild.doctor.asking import Question
from stackbuild.doctor.driver import driver_findings
from stackbuild.doctor.readiness import Readiness
from stackbuild.model.finding import Finding
from stackbuild.runtime import detect

SECONDS = 5.0
"""For each thing that is asked. A laptop takes two or three to wake its GPU."""

_GRACE_SECONDS = 1.0  # So that a program's own timeout comes first, and ends it.
_STACK_BYTES = 10**10  # tf-2.7-cu112, with its downloads and its unpacked copy.
_WINDOWS_DRIVE = Path("/mnt/c")


@dataclass(frozen=True)
class Disk:
    path: Path
    free: int


@dataclass(frozen=True)
class StackVerdict:
    name: str
    runs: Runs
    why_not: str | None


@dataclass(frozen=True)
class Machine:
    host: Host
    cuda: str | None
    """The driver's ceiling, as nvidia-smi gives it."""
    stacks: Sequence[StackVerdict]
    findings: Sequence[Finding]
    system: str | None = None
    """None for saved output, which tells nothing of runtimes and disks either."""
    runtimes: Sequence[Readiness] = ()
    disks: Sequence[Disk] = ()

    @property
    def cuda_allowed(self) -> str | None:
        """By the driver's number, where nvidia-smi is too old to say."""
        return self.cuda or (drivers.newest_toolkit(self.host.driver) if self.host.driver else None)


def saved_machine(path: Path) -> Machine:
    return _from_reading(detect.read_saved_smi(path))


def this_machine(settings: Settings) -> Machine:
    limit = SECONDS + _GRACE_SECONDS

    def silent(name: str) -> Readiness:
        return Readiness(name, None, f"It gave no answer in {limit:g} s.")

    gpus = Question(lambda: detect.query_gpus(SECONDS), limit, detect.timeout_reading(SECONDS))
    table = Question(lambda: detect.query_table(SECONDS), limit, None)
    disks = Question[list[Disk]](lambda: _disks(settings), limit, [])
    runtimes: list[Question[Readiness | None]] = [
        Question(lambda: readiness.wsl_readiness(SECONDS), limit, silent("wsl")),
        Question(lambda: readiness.sandbox_readiness(settings, SECONDS), limit, silent("sandbox")),
        Question(readiness.docker_readiness, limit, silent("docker")),
    ]
    reading, header = gpus.answer(), table.answer()
    host = reading.host
    if host.driver and (sys.platform == "win32" or readiness.is_in_wsl()):
        host = replace(host, driver=replace(host.driver, windows=True))
    machine = _from_reading(SmiReport(host, header.cuda if header else None, reading.fault))
    answers = [answer for question in runtimes if (answer := question.answer())]
    findings = [*machine.findings, *_of_runtimes(answers, host), *_of_disks(disks.answer())]
    return replace(
        machine, findings=findings, system=_system(), runtimes=answers, disks=disks.answer()
    )


def _from_reading(reading: SmiReport) -> Machine:
    findings = [*filter(None, [reading.fault]), *driver_findings(reading.host)]
    return Machine(reading.host, reading.cuda, [*_verdicts(reading.host)], findings)


def _verdicts(host: Host) -> Iterator[StackVerdict]:
    # Imported here, while the questions wait for their answers.
    from stackbuild.compat.reasons import as_sentence, find_obstacle
    from stackbuild.compat.selection import select
    from stackbuild.compat.verdict import runs_on_host
    from stackbuild.recipe.listing import catalogue_recipes

    for recipe in catalogue_recipes():
        name, chosen = recipe.name, select(recipe)
        if chosen.option.cuda and not host.gpus:
            yield StackVerdict(name, "no", "With no GPU to use, it would run on the CPU alone.")
        elif (runs := runs_on_host(chosen, host)) == "no":
            why = find_obstacle(chosen, host) or "the driver has dropped this GPU"
            yield StackVerdict(name, runs, as_sentence(why))
        else:
            yield StackVerdict(name, runs, None)


def _system() -> str:
    names = {"darwin": "macOS", "win32": "Windows", "linux": "Linux"}
    name = "WSL" if readiness.is_in_wsl() else names.get(sys.platform, sys.platform)
    return f"{name} on {platform.machine()}"


def _disks(settings: Settings) -> list[Disk]:
    """A distro's disk claims a terabyte, but grows only as far as Windows' drive allows."""
    disks = []
    for path in (settings.home, *([_WINDOWS_DRIVE] if readiness.is_in_wsl() else [])):
        folder = nearest_existing(path) if path == settings.home else path
        with suppress(OSError):
            disks.append(Disk(path, shutil.disk_usage(folder).free))
    return disks


def _of_runtimes(runtimes: Sequence[Readiness], host: Host) -> Iterator[Finding]:
    usable = [runtime for runtime in runtimes if runtime.ready is not False]
    if not usable:
        yield Finding(
            "no-runtime",
            "Stacks can be built here, but not run.",
            "\n".join(f"{runtime.name}: {runtime.detail}" for runtime in runtimes),
            runtimes[0].fix or "",
        )
    elif host.gpus and not any(runtime.passes_gpus for runtime in usable):
        yield Finding(
            "container-gpu-unavailable",
            "Only Docker can run stacks here, and it cannot pass the GPU in.",
            usable[0].detail,
            "Install the NVIDIA Container Toolkit, and restart Docker.",
        )


def _of_disks(disks: Sequence[Disk]) -> Iterator[Finding]:
    for disk in disks:
        if disk.free < _STACK_BYTES:
            yield Finding(
                "disk-low",
                "There may be too little room for a CUDA stack.",
                f"{disk.path} has {format_size(disk.free)} free, and one takes about 10 GB.",
                FREE_SPACE,
            )
