"""Find out a machine's GPUs and driver, from the machine itself or from saved output."""

import shutil
import subprocess
from pathlib import Path

from stackbuild.compat.host import Host
from stackbuild.doctor.smi import NOT_INSTALLED, UNNAMED, broken, read_smi
from stackbuild.errors import InputError
from stackbuild.files import read_text
from stackbuild.runtime.gpus import has_nvidia_card

TIMEOUT_SECONDS = 10.0
PCI_DEVICES = Path("/sys/bus/pci/devices")
# Where it is in WSL2, and with Windows drivers before 2019, when PATH does not lead to it.
OTHER_PLACES = ("/usr/lib/wsl/lib", r"C:\Program Files\NVIDIA Corporation\NVSMI")

_LARGEST = 1 << 20
# Drivers before 510 refuse to be asked for the capability.
_QUERIES = ("name,driver_version,compute_cap", "name,driver_version")


def saved_host(path: Path) -> Host:
    if host := read_smi(read_text(path, limit=_LARGEST)):
        return host
    raise InputError(
        "bad-host",
        f"{path} is not the output of nvidia-smi.",
        "On the machine with the GPU, run `nvidia-smi > host.txt`, or pass --gpu and --driver.",
    )


def detect_host() -> Host:
    found = (shutil.which("nvidia-smi", path=place) for place in (None, *OTHER_PLACES))
    if program := next(filter(None, found), None):
        return _asking(program)
    if has_nvidia_card(PCI_DEVICES):
        note = "This machine has an NVIDIA GPU but no driver for it, as nvidia-smi is missing."
        return Host((UNNAMED,), None, (note,))
    return Host(notes=(NOT_INSTALLED,))


def _asking(program: str) -> Host:
    for query in _QUERIES:
        try:
            finished = subprocess.run(
                [program, f"--query-gpu={query}", "--format=csv,noheader"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return broken(f"nvidia-smi gave no answer in {TIMEOUT_SECONDS:g} s: the driver hangs.")
        except OSError as error:
            return broken(f"nvidia-smi cannot be started: {error.strerror}.")
        if host := read_smi(finished.stdout):
            return host
    said = " ".join(finished.stdout.split())[:200].rstrip(".") or "nothing"
    return broken(f"nvidia-smi names no GPU. It exits with {finished.returncode} and says {said}.")
