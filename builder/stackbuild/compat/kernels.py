"""Whether compiled GPU code runs on a GPU. Source: NVIDIA's compatibility guides."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Literal

from stackbuild.base.versions import in_ranges, version_key
from stackbuild.compat.tables import table

Runs = Literal["native", "jit", "no", "unknown"]
BEST_FIRST: tuple[Runs, ...] = ("native", "jit", "unknown", "no")


def runs_on(sass: Collection[str], ptx: Collection[str], capability: str) -> Runs:
    """Architectures are written as `80`, `90a` or `100f`. With none at all, nothing is known."""
    if not sass and not ptx:
        return "unknown"
    gpu = version_key(capability)
    if any(_serves(architecture, gpu, portable=False) for architecture in sass):
        return "native"
    if any(_serves(architecture, gpu, portable=True) for architecture in ptx):
        return "jit"
    return "no"


def worst(verdicts: Iterable[Runs]) -> Runs:
    """The verdict on parts that are all needed."""
    return max(verdicts, key=BEST_FIRST.index, default="unknown")


def cudnn_allows(cudnn: str, capability: str) -> bool:
    return library_runs("cudnn", cudnn, capability) != "no"


def libraries_support(cuda: str, cudnn: str | None, capability: str) -> bool:
    """Tells whether the facts allow this CUDA and cuDNN on a GPU, whatever the framework."""
    allowed = not cudnn or cudnn_allows(cudnn, capability)
    return allowed and library_runs("cuda", cuda, capability) != "no"


@cache
def library_runs(library: Literal["cuda", "cudnn"], version: str, capability: str) -> Runs:
    """For a toolkit's libraries or for cuDNN, by the range of GPUs that NVIDIA gives them."""
    ranges = table("cuda")["gpus"][library]
    gpus = next((gpus for spans, gpus in ranges.items() if in_ranges(version, spans)), None)
    if gpus is None:
        return "unknown"
    if in_ranges(capability, gpus):
        return "native"
    if version_key(capability) < version_key(gpus.partition("..")[0]):
        return "no"
    # Its PTX does load on Ampere, after half an hour, and then gives NaN or wrong results.
    return "no" if library == "cudnn" and in_ranges(version, "..7") else "jit"


def capability_of(architecture: str) -> str:
    """`8.6` for `86`, and `10.0` for `100f`."""
    digits = architecture.rstrip("af")
    return f"{digits[:-1]}.{digits[-1]}"


def _serves(architecture: str, gpu: tuple[int, ...], *, portable: bool) -> bool:
    target = version_key(capability_of(architecture))
    if architecture.endswith("a"):
        return gpu == target
    if portable and not architecture.endswith("f"):
        return gpu >= target
    return gpu[0] == target[0] and gpu >= target
