"""Whether this machine can run a stack in WSL 2, found out before anything is downloaded."""

import platform
import re
import sys
from collections.abc import Iterator

from stackbuild.base.errors import StackbuildError
from stackbuild.base.versions import version_key
from stackbuild.compat import drivers
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import cudnn_allows, library_runs
from stackbuild.targets.wsl.exe import Wsl, find_wsl, text_of
from stackbuild.targets.wsl.failures import WINDOWS_BUILD, known


def usable_wsl(seconds: float | None = None) -> tuple[Wsl, tuple[int, ...]]:
    """With its release. Whether virtualisation works is for `Registrar.rehearse` to find.

    wsl.exe is asked twice at most, and is killed if an answer takes more than half of `seconds`.
    """
    each = seconds and seconds / 2
    if sys.platform == "win32":  # Installing WSL would not help, so this comes first.
        _check_windows(sys.getwindowsversion().build)
    wsl = find_wsl()
    if platform.machine().lower() in ("arm64", "aarch64"):
        raise known("arm-processor")
    answer = wsl.ask("--version", seconds=each)
    if answer.returncode:
        # Windows has a wsl.exe even without WSL. Windows 10's own WSL knows --status alone.
        raise known("no-wsl" if wsl.ask("--status", seconds=each).returncode else "old-wsl")
    # The labels are translated. WSL's own version comes first, and Windows' last.
    versions = [
        version_key(found) for found in re.findall(r"\d+(?:\.\d+){2,}", text_of(answer.stdout))
    ]
    if not versions:
        raise known("old-wsl")
    if versions[-1][:2] == (10, 0):
        _check_windows(versions[-1][2])
    return wsl, versions[0]


def gpu_obstacles(host: Host, cuda: str, cudnn: str | None) -> list[StackbuildError]:
    """Why a CUDA stack would be left with the CPU. Empty if any of the GPUs may serve."""
    if not host.gpus or not host.driver:
        return [known("no-gpu")]
    each = [list(_obstacles(gpu, host.driver, cuda, cudnn)) for gpu in host.gpus]
    return each[0] if all(each) else []


def _obstacles(
    gpu: Gpu, driver: drivers.Driver, cuda: str, cudnn: str | None
) -> Iterator[StackbuildError]:
    if capability := gpu.capabilities[-1]:
        if not drivers.wsl2_supports(capability):
            yield known("old-gpu", gpu=gpu.name)
            return  # A newer driver would not help.
        if library_runs("cuda", cuda, capability) == "no" or (
            cudnn and not cudnn_allows(cudnn, capability)
        ):
            yield known("unfit-gpu", gpu=gpu.name, cuda=cuda)
    floor = drivers.wsl2_floor(cuda)
    if not drivers.Driver(driver.version, windows=True).meets(floor):
        yield known("old-driver", driver=driver.version, needed=floor.windows)


def _check_windows(build: int) -> None:
    if build < WINDOWS_BUILD:
        raise known("old-windows", f"This one is build {build}.")
