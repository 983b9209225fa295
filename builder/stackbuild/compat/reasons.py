"""Why a build does or does not run on a machine, in plain sentences."""

from collections.abc import Iterator

from stackbuild.base.versions import join_sorted, major, version_key
from stackbuild.compat import drivers
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import capability_of
from stackbuild.compat.selection import Selection
from stackbuild.compat.verdict import driver_floor, facts_verdict, kernels_of, parts_on
from stackbuild.compat.wording import driver_from, release_of, sentence, source_of, the_gpu


def about_source(chosen: Selection) -> Iterator[str]:
    option, build, release = chosen.option, chosen.option.build, release_of(chosen)
    if option.release.own_builds:
        yield f"{release} is newer than stackbuild's facts, so this goes by {build.basis}."
    if option.cuda is None:
        yield f"It is the CPU build of the package {build.package} from {source_of(chosen)}."
    else:
        later = " or later" if build.cuda_from == "wheels" else ""
        is_same = (option.cuda, chosen.cudnn) == (build.cuda, build.cudnn)
        both = "Both" if is_same else f"CUDA {option.cuda} and cuDNN {chosen.cudnn}"
        libraries = {
            "itself": "It brings its own copies",
            "conda-forge": f"{both} come from conda-forge",
            "wheels": f"{both} come from NVIDIA's wheels",
        }
        yield (
            f"It is the package {build.package} from {source_of(chosen)}, built for CUDA "
            f"{build.cuda} and cuDNN {build.cudnn}{later}. {libraries[build.cuda_from]}."
        )


def about_gpu(chosen: Selection, gpu: Gpu) -> Iterator[str]:
    if gpu.could_be:
        yield f"The name `{gpu.name}` fits GPUs of capability {join_sorted(gpu.could_be)}."
    if gpu.capability:
        yield _about_kernels(chosen, gpu, gpu.capability)
    elif len(verdicts := {facts_verdict(chosen, own) for own in gpu.could_be}) == 1:
        # That the oldest cannot run it would leave its reader hoping for the others.
        which, place = ("newest", -1) if verdicts == {"no"} else ("oldest", 0)
        yield _about_kernels(chosen, Gpu(f"{which} of them", None), gpu.could_be[place])
    else:
        yield (
            f"The capability of `{gpu.name}` is unknown, and so is whether this runs on it. "
            "Pass --gpu with its full name, or with a capability such as 8.6."
        )


def obstacle(chosen: Selection, host: Host) -> str | None:
    """A clause on why it does not run, if the facts rule it out."""
    for gpu in host.gpus:
        for capability in filter(None, gpu.capabilities):
            if facts_verdict(chosen, capability) == "no":
                return _without_kernels(chosen, gpu, capability)
    floor = host_floor(chosen, host)
    if floor and host.driver and not host.driver.meets(floor):
        return f"the CUDA {chosen.option.cuda} build needs driver {floor.on(host.driver)} or later"
    return None


def host_floor(chosen: Selection, host: Host) -> drivers.Floor | None:
    """An ambiguous name counts as the oldest model that it fits."""
    floors = (driver_floor(chosen, gpu.capabilities[0]) for gpu in host.gpus)
    return max(filter(None, floors), key=lambda floor: version_key(floor.linux), default=None)


def about_driver(chosen: Selection, host: Host) -> Iterator[str]:
    cuda, driver = chosen.option.cuda, host.driver
    assert cuda
    floor, own = host_floor(chosen, host), drivers.toolkit_floor(cuda)
    if floor is None:
        yield f"Which driver CUDA {cuda} needs is unknown, as it is newer than stackbuild's facts."
    elif driver is None:
        yield f"It needs {driver_from(floor, host)}."
    elif not driver.meets(floor):
        needs = _what_needs_more(chosen, host)
        yield f"Driver {driver.version} is too old: {needs} needs {floor.on(driver)} or later."
    elif any(drivers.has_dropped(driver, gpu.capabilities[-1]) for gpu in host.gpus):
        yield f"Driver {driver.version} is too new."
    elif own and driver.meets(own):
        yield f"Driver {driver.version} is new enough: CUDA {cuda} came with {own.on(driver)}."
    else:
        yield (
            f"Driver {driver.version} is older than CUDA {cuda}, and runs it by minor-version "
            f"compatibility, which starts at {floor.on(driver)} and excludes JIT."
        )
    if driver and driver.windows and not driver.meets(drivers.wsl2_floor()):
        yield (
            f"{driver.version} is a Windows driver, and stacks run there in WSL2. "
            f"WSL2 needs a newer driver: {drivers.wsl2_floor().windows} or later."
        )
    for gpu in host.gpus:
        yield from _about_old_gpu(gpu, driver)


def _about_old_gpu(gpu: Gpu, driver: drivers.Driver | None) -> Iterator[str]:
    """What holds for the newest model that a name fits holds for them all."""
    if not (capability := gpu.capabilities[-1]):
        return
    last = drivers.last_branch(capability)
    if last and (driver is None or drivers.has_dropped(driver, capability)):
        yield f"The last drivers that support the {gpu.name} are those of branch {last}."
    if (driver is None or driver.windows) and not drivers.wsl2_serves(capability):
        yield f"WSL2 needs a newer GPU, Pascal or later, so the {gpu.name} serves on Linux only."


def _what_needs_more(chosen: Selection, host: Host) -> str:
    cuda, floor = chosen.option.cuda or "", host_floor(chosen, host)
    if floor == drivers.native_floor(cuda):
        return f"CUDA {cuda}"
    for gpu in host.gpus:
        if gpu.capability and floor == drivers.gpu_floor(gpu.capability):
            return f"the {gpu.name} itself"
    return "JIT, which minor-version compatibility excludes,"


def _about_kernels(chosen: Selection, gpu: Gpu, capability: str) -> str:
    parts, name = parts_on(chosen, capability), the_gpu(gpu, capability)
    if parts.runs == "no":
        return sentence(_without_kernels(chosen, gpu, capability))
    if parts.runs == "unknown":
        return (
            f"CUDA {chosen.option.cuda} does not rule out {name}, but which GPUs this build has "
            "kernels for is unknown. `stackbuild audit` reads that from the built stack."
        )
    if parts.runs == "native":
        return f"The build, CUDA and cuDNN all have native kernels for {name}."
    titles = ("the build", f"CUDA {chosen.option.cuda}", f"cuDNN {chosen.cudnn}")
    verdicts = (parts.own, parts.cuda, parts.cudnn)
    *others, last = (title for title, runs in zip(titles, verdicts, strict=True) if runs == "jit")
    slow = f"{', '.join(others)} or {last}" if others else last
    return (
        f"There are no native kernels for {name} in {slow}. The driver compiles them from PTX "
        "(JIT), so the first start takes minutes or longer."
    )


def _without_kernels(chosen: Selection, gpu: Gpu, capability: str) -> str:
    parts, name, cuda = parts_on(chosen, capability), the_gpu(gpu, capability), chosen.option.cuda
    if parts.cuda == "no":
        return f"CUDA {cuda} no longer supports {name}"
    if parts.own == "no":
        built_for = join_sorted(map(capability_of, kernels_of(chosen).sass))
        return f"the CUDA {cuda} build has no kernels for {name}, only for {built_for}"
    if parts.cuda == "jit":
        return (
            f"CUDA {cuda} and cuDNN {major(chosen.cudnn or '')} have no kernels for {name}, and "
            "through JIT they take half an hour to start and then give wrong results"
        )
    return f"its cuDNN {chosen.cudnn} no longer supports {name}"
