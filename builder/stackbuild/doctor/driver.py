"""Findings on a driver and its GPUs, whatever the framework."""

from collections.abc import Iterator

from stackbuild.compat import drivers
from stackbuild.compat.host import Host
from stackbuild.compat.tables import table
from stackbuild.model.finding import Finding


def driver_findings(host: Host) -> Iterator[Finding]:
    if not (driver := host.driver):
        return
    too_old = []
    for gpu in dict.fromkeys(host.gpus):
        # What holds for the newest model that a name fits holds for them all.
        if not (capability := gpu.capabilities[-1]):
            continue
        if driver.windows and not drivers.wsl2_supports(capability):
            too_old.append(gpu)
            yield Finding(
                "gpu-too-old",
                f"WSL2 cannot use the {gpu.name}, and on Windows stacks run in WSL2.",
                f"It has capability {capability}, and WSL2 needs Pascal (GTX 10 series) or later.",
                "Use a CPU stack here. The GPU may serve on Linux itself.",
            )
        elif drivers.has_dropped(driver, capability):
            last = drivers.last_branch(capability)
            yield Finding(
                "gpu-too-old",
                f"Driver {driver.version} no longer supports the {gpu.name}.",
                f"The last drivers for capability {capability} are those of branch {last}.",
                f"Install a driver of branch {last}, and restart.",
            )
    if set(too_old) != set(host.gpus):
        yield from _too_old(driver, host)


def _too_old(driver: drivers.Driver, host: Host) -> Iterator[Finding]:
    """For any stack with a GPU. That some stacks need a newer one is no fault of the machine."""
    if driver.windows and not driver.meets(floor := drivers.wsl2_floor()):
        yield Finding(
            "driver-too-old",
            "The driver is too old for WSL2, where stacks run on Windows.",
            f"It is {driver.version}, and WSL2 needs {floor.windows} or later.",
            "Update NVIDIA's driver in Windows. Never install one inside a distro.",
        )
        return
    oldest = table("cuda")["conda-forge"]["cuda"][0]
    if (least := drivers.native_floor(oldest)) and not driver.meets(least):
        yield Finding(
            "driver-too-old",
            "The driver is too old for every CUDA stack in the catalogue.",
            f"It is {driver.version}, and even CUDA {oldest} needs {host.describe_driver(least)}.",
            "Install the newest NVIDIA driver that supports the GPU, and restart.",
        )
