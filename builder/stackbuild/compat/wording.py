"""What builds, GPUs and drivers are called in a sentence."""

from stackbuild.compat.drivers import Floor, wsl2_floor, wsl2_serves
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.selection import Selection


def release_of(chosen: Selection) -> str:
    return f"{chosen.framework.title} {chosen.option.release.version}"


def requirement_of(chosen: Selection) -> str:
    """Returns the SPEC of this build, with a tag such as `+cu111` if it is from an index."""
    build = chosen.option.build
    tag = f"+{build.tag}" if build.source == "index" else ""
    return f"{chosen.framework.name}=={chosen.option.release.version}{tag}"


def source_of(chosen: Selection) -> str:
    own_index = f"{chosen.framework.title}'s own wheel index"
    sources = {"pypi": "PyPI", "conda-forge": "conda-forge", "index": own_index}
    return sources[chosen.option.build.source]


def described(chosen: Selection) -> str:
    """`TensorFlow 2.4.4 with Python 3.7 and CUDA 11.0, from PyPI`."""
    cuda = f"and CUDA {chosen.option.cuda}" if chosen.option.cuda else "on the CPU"
    return f"{release_of(chosen)} with Python {chosen.python} {cuda}, from {source_of(chosen)}"


def the_gpu(gpu: Gpu, capability: str | None = None) -> str:
    capability = capability or gpu.capability
    if capability is None or capability in gpu.name:
        return f"the {gpu.name}"
    return f"the {gpu.name} (capability {capability})"


def driver_from(floor: Floor, host: Host) -> str:
    """On Windows a stack runs in WSL2, so that is what a new driver has to serve."""
    on_windows = floor.raised_to(wsl2_floor())
    if host.driver:
        return f"driver {on_windows.on(host.driver)} or later"
    if any((own := gpu.capabilities[-1]) and not wsl2_serves(own) for gpu in host.gpus):
        return f"driver {floor.linux} or later on Linux"
    if floor.linux == on_windows.windows:
        return f"driver {floor.linux} or later"
    return f"driver {floor.linux} or later on Linux, or {on_windows.windows} or later for WSL2"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
