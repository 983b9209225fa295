"""Detects a machine's GPUs and driver with nvidia-smi, or reads its saved output."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.files import read_text
from stackbuild.compat.gpus import UNNAMED
from stackbuild.compat.host import NOT_INSTALLED, Host, SmiReport, failure_report, read_smi
from stackbuild.model.finding import Finding
from stackbuild.runtime.gpus import has_nvidia_card

TIMEOUT_SECONDS = 10.0
PCI_DEVICES = Path("/sys/bus/pci/devices")
# nvidia-smi's folders in WSL2 and in Windows drivers before 2019, which PATH may lack.
OTHER_PLACES = ("/usr/lib/wsl/lib", r"C:\Program Files\NVIDIA Corporation\NVSMI")

_SIZE_LIMIT = 1 << 20
# Drivers before 510 cannot report the compute capability.
_QUERIES = [
    (f"--query-gpu={fields}", "--format=csv,noheader")
    for fields in ("name,driver_version,compute_cap", "name,driver_version")
]


def read_saved_host(path: Path) -> Host:
    return read_saved_smi(path).host


def detect_host() -> Host:
    return query_gpus(TIMEOUT_SECONDS).host


def read_saved_smi(path: Path) -> SmiReport:
    if reading := read_smi(read_text(path, limit=_SIZE_LIMIT)):
        return reading
    raise InputError(
        "bad-host",
        f"{path} is not the output of nvidia-smi.",
        "On the machine with the GPU, run `nvidia-smi > host.txt`. "
        "`choose` and `new` also take --gpu and --driver.",
    )


def query_gpus(seconds: float) -> SmiReport:
    """Queries nvidia-smi for full names and capabilities. This omits the driver's CUDA version."""
    if program := _find_smi():
        return _run_smi(program, _QUERIES, seconds)
    if not has_nvidia_card(PCI_DEVICES):
        return SmiReport(Host(notes=(NOT_INSTALLED,)))
    note = "This machine has an NVIDIA GPU but no driver for it, as nvidia-smi is missing."
    fix = "Install NVIDIA's driver from your distribution, and restart. No CUDA toolkit is needed."
    fault = Finding("driver-missing", note, f"{PCI_DEVICES} lists a GPU of vendor 10de.", fix)
    return SmiReport(Host((UNNAMED,), None, (note,)), fault=fault)


def query_table(seconds: float) -> SmiReport | None:
    program = _find_smi()
    return _run_smi(program, [()], seconds) if program else None


def timeout_reading(seconds: float) -> SmiReport:
    return _no_answer(f"It gave no answer in {seconds:g} s: the driver hangs.")


def _find_smi() -> str | None:
    found = (shutil.which("nvidia-smi", path=place) for place in (None, *OTHER_PLACES))
    return next(filter(None, found), None)


def _run_smi(program: str, attempts: Sequence[Sequence[str]], seconds: float) -> SmiReport:
    for arguments in attempts:
        try:
            finished = subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            return timeout_reading(seconds)
        except OSError as error:
            return _no_answer(f"It cannot be started: {error.strerror}.")
        if reading := read_smi(finished.stdout):
            return reading
    output = " ".join(finished.stdout.split())[:200].rstrip(".") or "nothing"
    return _no_answer(f"It exits with {finished.returncode} and says {output}.")


def _no_answer(evidence: str) -> SmiReport:
    fix = "Restart, or install NVIDIA's driver again."
    fault = Finding("driver-not-responding", "nvidia-smi names no GPU.", evidence, fix)
    return failure_report(fault, f"{fault.summary} {evidence}")
