"""Findings on whether a CUDA build suits this machine's GPUs and driver."""

from collections.abc import Iterator

from stackbuild.base.versions import join_sorted, version_key
from stackbuild.compat import drivers
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import capability_of, cudnn_allows, library_runs, runs_on
from stackbuild.compat.verdict import Kernels, listed_kernels
from stackbuild.compat.wording import the_gpu
from stackbuild.doctor.environment.install import Install
from stackbuild.model.finding import Cause, Finding
from stackbuild.verify.audit.tree import Tree
from stackbuild.verify.audit.verdict import gpu_libraries


def misfits(install: Install, binaries: Tree, host: Host) -> Iterator[Finding]:
    if not (cuda := install.cuda):
        return
    for gpu in dict.fromkeys(host.gpus):
        if gpu.capability and (problem := _misfit(install, cuda, binaries, gpu.capability)):
            yield _unserved(install, gpu, *problem)
    floor = drivers.native_floor(cuda)
    if floor and host.driver and not host.driver.meets(floor):
        least = floor.on(host.driver)
        yield Finding(
            "driver-too-old",
            f"The driver is too old for {install.title}.",
            f"It is {host.driver.version}, and this build's CUDA {cuda} needs {least} or later.",
            f"Install NVIDIA's driver {least} or later, and restart.",
        )


def _misfit(
    install: Install, cuda: str, binaries: Tree, capability: str
) -> tuple[Cause, str] | None:
    for kernels in _kernels(install, binaries):
        if runs_on(kernels.sass, kernels.ptx, capability) == "no":
            served = [capability_of(name) for name in (*kernels.sass, *kernels.ptx)]
            is_old = version_key(capability) < max(map(version_key, served))
            evidence = f"The CUDA {cuda} build has kernels only for {join_sorted(served)}."
            return "gpu-too-old" if is_old else "gpu-too-new", evidence
    if library_runs("cuda", cuda, capability) == "no":
        return "gpu-too-old", f"CUDA {cuda} no longer supports capability {capability}."
    if install.cudnn and not cudnn_allows(install.cudnn, capability):
        if library_runs("cuda", cuda, capability) == "jit":
            return "gpu-too-new", f"On such a GPU, cuDNN {install.cudnn} gives wrong results."
        return "gpu-too-old", f"cuDNN {install.cudnn} no longer supports capability {capability}."
    return None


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


def _unserved(install: Install, gpu: Gpu, cause: Cause, evidence: str) -> Finding:
    age, other = ("new", "a later") if cause == "gpu-too-new" else ("old", "an earlier")
    return Finding(
        cause,
        f"{the_gpu(gpu).replace('the', 'The', 1)} is too {age} for this build of {install.title}.",
        evidence,
        f"No driver changes that: install a build for {other} CUDA.",
    )
