"""Examines a machine: what it has, what is wrong, and which of the catalogue's stacks run on it."""

import platform
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from stackbuild.base.errors import FREE_SPACE
from stackbuild.base.files import nearest_existing
from stackbuild.base.settings import Settings
from stackbuild.base.units import format_size
from stackbuild.compat import drivers
from stackbuild.compat.host import Host, SmiReport
from stackbuild.compat.kernels import Runs
from stackbuild.compat.tables import table
from stackbuild.doctor import readiness
from stackbuild.doctor.readiness import Readiness
from stackbuild.model.finding import Finding
from stackbuild.runtime import detect

SECONDS = 5.0
"""The timeout of each query. A laptop takes two or three seconds to wake its GPU."""

_GRACE_SECONDS = 1.0  # So that a program's own timeout comes first, and ends it.
_STACK_BYTES = 10**10  # tf-2.7-cu112, with its downloads and its unpacked copy.
_WINDOWS_DRIVE = Path("/mnt/c")
_POLL_SECONDS = 0.5  # Windows delivers no Ctrl-C during a wait.

T = TypeVar("T")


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
    """The newest CUDA that the driver runs, according to nvidia-smi."""
    stacks: Sequence[StackVerdict]
    findings: Sequence[Finding]
    system: str | None = None
    """None for saved nvidia-smi output, which has no runtimes or disks either."""
    runtimes: Sequence[Readiness] = ()
    disks: Sequence[Disk] = ()

    @property
    def cuda_allowed(self) -> str | None:
        """Returns `cuda`, or derives it from the driver's version if nvidia-smi is too old."""
        return self.cuda or (drivers.newest_toolkit(self.host.driver) if self.host.driver else None)


def read_saved_machine(path: Path) -> Machine:
    return _from_report(detect.read_saved_smi(path))


def examine_machine(settings: Settings) -> Machine:
    def silent(name: str) -> Readiness:
        return Readiness(name, None, f"It gave no answer in {SECONDS + _GRACE_SECONDS:g} s.")

    gpus = _start(lambda: detect.query_gpus(SECONDS), detect.timeout_reading(SECONDS))
    smi_table = _start(lambda: detect.query_table(SECONDS), None)
    disks: Callable[[], list[Disk]] = _start(lambda: _disks(settings), [])
    runtimes: list[Callable[[], Readiness | None]] = [
        _start(lambda: readiness.wsl_readiness(SECONDS), silent("wsl")),
        _start(lambda: readiness.sandbox_readiness(settings, SECONDS), silent("sandbox")),
        _start(readiness.docker_readiness, silent("docker")),
    ]
    report, header = gpus(), smi_table()
    host = report.host
    if host.driver and (sys.platform == "win32" or readiness.is_in_wsl()):
        host = replace(host, driver=replace(host.driver, windows=True))
    machine = _from_report(SmiReport(host, header.cuda if header else None, report.fault))
    answers = [answer for query in runtimes if (answer := query())]
    findings = [*machine.findings, *_check_runtimes(answers, host), *_check_disks(disks())]
    return replace(machine, findings=findings, system=_system(), runtimes=answers, disks=disks())


def _from_report(report: SmiReport) -> Machine:
    findings = [*filter(None, [report.fault]), *_check_driver(report.host)]
    return Machine(report.host, report.cuda, [*_verdicts(report.host)], findings)


def _verdicts(host: Host) -> Iterator[StackVerdict]:
    # Imported here, while the queries wait for their answers.
    from stackbuild.compat.reasons import as_sentence, find_obstacle
    from stackbuild.compat.selection import select
    from stackbuild.compat.verdict import runs_on_host
    from stackbuild.recipe.listing import catalogue_recipes

    for recipe in catalogue_recipes():
        name, chosen = recipe.name, select(recipe)
        if chosen.option.cuda and not host.gpus:
            yield StackVerdict(name, "no", "With no GPU to use, it would run only on the CPU.")
        elif (runs := runs_on_host(chosen, host)) == "no":
            why = find_obstacle(chosen, host) or "the driver no longer supports this GPU"
            yield StackVerdict(name, runs, as_sentence(why))
        else:
            yield StackVerdict(name, runs, None)


def _system() -> str:
    names = {"darwin": "macOS", "win32": "Windows", "linux": "Linux"}
    name = "WSL" if readiness.is_in_wsl() else names.get(sys.platform, sys.platform)
    return f"{name} on {platform.machine()}"


def _disks(settings: Settings) -> list[Disk]:
    """Returns the free space, and in WSL that of the Windows drive, which holds the distro."""
    disks = []
    for path in (settings.home, *([_WINDOWS_DRIVE] if readiness.is_in_wsl() else [])):
        folder = nearest_existing(path) if path == settings.home else path
        with suppress(OSError):
            disks.append(Disk(path, shutil.disk_usage(folder).free))
    return disks


def _check_runtimes(runtimes: Sequence[Readiness], host: Host) -> Iterator[Finding]:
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


def _check_disks(disks: Sequence[Disk]) -> Iterator[Finding]:
    for disk in disks:
        if disk.free < _STACK_BYTES:
            yield Finding(
                "disk-low",
                "There may be too little disk space for a CUDA stack.",
                f"{disk.path} has {format_size(disk.free)} free, and one takes about 10 GB.",
                FREE_SPACE,
            )


def _check_driver(host: Host) -> Iterator[Finding]:
    if not (driver := host.driver):
        return
    too_old = []
    for gpu in dict.fromkeys(host.gpus):
        # If the newest model that a name matches is too old, they all are.
        if not (capability := gpu.capabilities[-1]):
            continue
        if driver.windows and not drivers.wsl2_supports(capability):
            too_old.append(gpu)
            yield Finding(
                "gpu-too-old",
                f"WSL2 cannot use the {gpu.name}, and on Windows stacks run in WSL2.",
                f"It has capability {capability}, and WSL2 needs Pascal (GTX 10 series) or later.",
                "Use a CPU stack here. The GPU may work on native Linux.",
            )
        elif drivers.has_dropped(driver, capability):
            last = drivers.last_branch(capability)
            yield Finding(
                "gpu-too-old",
                f"Driver {driver.version} no longer supports the {gpu.name}.",
                f"The last drivers for capability {capability} are those of branch {last}.",
                f"Install a driver of branch {last}, and restart.",
            )
    if set(too_old) == set(host.gpus):
        return
    # The machine is at fault only if its driver is too old for every CUDA stack.
    oldest = table("cuda")["conda-forge"]["cuda"][0]
    if driver.windows and not driver.meets(floor := drivers.wsl2_floor()):
        yield Finding(
            "driver-too-old",
            "The driver is too old for WSL2, where stacks run on Windows.",
            f"It is {driver.version}, and WSL2 needs {floor.windows} or later.",
            "Update NVIDIA's driver in Windows. Never install one inside a distro.",
        )
    elif (least := drivers.native_floor(oldest)) and not driver.meets(least):
        yield Finding(
            "driver-too-old",
            "The driver is too old for every CUDA stack in the catalogue.",
            f"It is {driver.version}, and even CUDA {oldest} needs {host.describe_driver(least)}.",
            "Install the newest NVIDIA driver that supports the GPU, and restart.",
        )


def _start(query: Callable[[], T], on_timeout: T) -> Callable[[], T]:
    """Starts a query, and returns a function that waits for its answer until the timeout.

    The thread is a daemon, as a process stuck in a GPU driver can be neither killed nor waited for.
    """
    deadline, result = time.monotonic() + SECONDS + _GRACE_SECONDS, Future[T]()

    def run() -> None:
        try:
            result.set_result(query())
        except Exception as error:
            result.set_exception(error)

    def answer() -> T:
        while not result.done() and (left := deadline - time.monotonic()) > 0:
            wait([result], min(left, _POLL_SECONDS))
        return result.result() if result.done() else on_timeout

    threading.Thread(target=run, daemon=True).start()
    return answer
