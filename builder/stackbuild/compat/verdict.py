"""Whether a build runs on a GPU and its driver, going by the facts alone."""

from dataclasses import dataclass
from functools import cache

from stackbuild.base.versions import in_ranges, version_key
from stackbuild.compat import drivers
from stackbuild.compat.drivers import Driver, Floor
from stackbuild.compat.kernels import Runs, library_runs, runs_on, worst
from stackbuild.compat.selection import Selection
from stackbuild.compat.tables import table


@dataclass(frozen=True)
class Kernels:
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parts:
    """How each part of a stack fares on one GPU, given a driver that will do."""

    own: Runs
    cuda: Runs
    cudnn: Runs

    @property
    def runs(self) -> Runs:
        return worst((self.own, self.cuda, self.cudnn))


def facts_verdict(chosen: Selection, capability: str) -> Runs:
    """With the driver left aside, so it is what an audit of the built stack should say."""
    return parts_on(chosen, capability).runs if chosen.option.cuda else "native"


def verdict(chosen: Selection, capability: str | None, driver: Driver | None) -> Runs:
    if chosen.option.cuda is None:
        return "native"
    runs = facts_verdict(chosen, capability) if capability else "unknown"
    floor = driver_floor(chosen, capability)
    if driver and floor and not driver.meets(floor):
        return "no"
    oldest = driver or (Driver(floor.linux, windows=False) if floor else None)
    return "no" if oldest and drivers.has_dropped(oldest, capability) else runs


def driver_floor(chosen: Selection, capability: str | None) -> Floor | None:
    """None for the CPU, and for a CUDA that is newer than the facts."""
    cuda, built_with = chosen.option.cuda, chosen.option.build.cuda
    if cuda is None or built_with is None:
        return None
    if capability and facts_verdict(chosen, capability) == "jit":
        # A driver compiles no PTX that is newer than itself.
        floor = drivers.toolkit_floor(max(cuda, built_with, key=version_key))
    else:
        floor = drivers.native_floor(cuda)
    first = drivers.gpu_floor(capability) if capability else None
    return floor.raised_to(first) if floor and first else floor


def parts_on(chosen: Selection, capability: str) -> Parts:
    cuda, cudnn = chosen.option.cuda, chosen.cudnn
    assert cuda
    assert cudnn
    kernels = kernels_of(chosen)
    with_cudnn = library_runs("cudnn", cudnn, capability)
    # Only the major version of a bundled cuDNN is known, but it is as new as its toolkit.
    if with_cudnn == "jit" and "." not in cudnn:
        with_cudnn = "native"
    return Parts(
        own=_own_runs(kernels, capability),
        cuda=library_runs("cuda", cuda, capability),
        cudnn=with_cudnn,
    )


def kernels_of(chosen: Selection) -> Kernels:
    """Empty where they are unknown."""
    release, build = chosen.option.release, chosen.option.build
    if release.own_builds or build.cuda is None:
        return Kernels()
    return listed_kernels(chosen.framework.name, release.version, build.source, build.cuda)


@cache
def _own_runs(kernels: Kernels, capability: str) -> Runs:
    return runs_on(kernels.sass, kernels.ptx, capability)


@cache
def listed_kernels(framework: str, version: str, source: str, cuda: str) -> Kernels:
    for row in table("kernels").get(framework, ()):
        fits = in_ranges(version, row["releases"]) and in_ranges(cuda, row.get("cuda", ".."))
        if fits and row.get("source", source) == source:
            return Kernels(tuple(row["sass"].split()), tuple(row.get("ptx", "").split()))
    return Kernels()
