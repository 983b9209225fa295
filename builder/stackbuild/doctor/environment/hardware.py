"""Findings on whether a CUDA build suits this machine's GPUs and driver."""

from collections.abc import Iterator

from stackbuild.compat import drivers
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import (
    Kernels,
    find_mismatch,
    listed_kernels,
)
from stackbuild.compat.reasons import as_sentence
from stackbuild.doctor.environment.install import Install
from stackbuild.model.finding import Finding
from stackbuild.verify.audit.tree import Tree
from stackbuild.verify.audit.verdict import gpu_libraries


def misfits(install: Install, binaries: Tree, host: Host) -> Iterator[Finding]:
    if not (cuda := install.cuda):
        return
    for gpu in dict.fromkeys(host.gpus):
        if not gpu.capability:
            continue
        kernels = _kernels(install, binaries)
        if found := find_mismatch(kernels, cuda, install.cudnn, gpu.capability, "this GPU"):
            age, other = ("new", "a later") if found.gpu_is_newer else ("old", "an earlier")
            yield Finding(
                "gpu-too-new" if found.gpu_is_newer else "gpu-too-old",
                f"The {gpu} is too {age} for this build of {install.title}.",
                as_sentence(found.reason),
                f"No driver changes that: install a build for {other} CUDA.",
            )
    floor = drivers.native_floor(cuda)
    if floor and host.driver and not host.driver.meets(floor):
        least = floor.on(host.driver)
        yield Finding(
            "driver-too-old",
            f"The driver is too old for {install.title}.",
            f"It is {host.driver.version}, and this build's CUDA {cuda} needs {least} or later.",
            f"Install NVIDIA's driver {least} or later, and restart.",
        )


def _kernels(install: Install, binaries: Tree) -> list[Kernels]:
    """From its binaries, or where those cannot be read, from the facts on the same build."""
    deciding = filter(None, (library.deciding for library in gpu_libraries(binaries)))
    if read := [Kernels(tuple(code.sass), tuple(code.ptx)) for code in deciding]:
        return read
    if not (install.build and install.release and install.cuda):
        return []
    return [
        listed_kernels(install.framework.name, install.release, install.build.source, install.cuda)
    ]
