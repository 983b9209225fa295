"""What follows from a log's versions, by the facts that `choose` uses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from stackbuild.base.versions import in_ranges, major, minor, version_key, versions_match
from stackbuild.compat import cuda, drivers
from stackbuild.compat.frameworks import Build, Framework, Release, load_framework, pythons_in
from stackbuild.compat.kernels import library_runs
from stackbuild.doctor.diagnosis.setting import Setting

# Every build since CUDA 9 has kernels for Maxwell to Volta, until those for CUDA 12.8.
_LONG_SERVED, _DROPPING = "5.0..7.5", "12.8.."


def deduced(setting: Setting) -> Iterator[tuple[str, str]]:
    """Circumstances for the rules, each with the sentence that bears it out."""
    for name in filter(None, (setting.framework, setting.system)):
        yield name.lower(), ""
    if setting.gpu:
        yield "has-gpu", f"The log shows a GPU: {setting.gpu.name}."
    elif setting.driver:
        yield "has-gpu", f"The log shows NVIDIA's driver {setting.driver.version}."
    yield from _of_gpu(setting)
    built = built_for(setting)
    allowed = setting.cuda_allowed or (setting.driver and drivers.newest_toolkit(setting.driver))
    if built and allowed and version_key(built)[: _parts_that_count(built)] > version_key(allowed):
        yield "driver-older", f"The build is for CUDA {built}, and the driver runs up to {allowed}."
    if not setting.framework:
        return
    known = load_framework(setting.framework)
    title = f"{known.title} {setting.version or ''}".rstrip()
    if (setting.version or "").endswith("+cpu"):
        yield "cpu-build", f"{title} is a CPU build."
    if setting.system == "Windows" and _lacks_windows_gpu(known, setting):
        yield "windows-dropped", f"The log shows {title} on Windows itself."
    release = stated_release(setting)
    if _loads_another_toolkit(setting, release):
        yield "toolkit-other", f"{title} is for CUDA {built}, and the log shows {setting.toolkit}."
    if release and setting.python and not in_ranges(setting.python, release.python):
        yield "python-unfit", f"{title} has no build for Python {setting.python}."


def stated_release(setting: Setting) -> Release | None:
    if not (setting.framework and setting.version):
        return None
    version = setting.version.partition("+")[0]
    releases = load_framework(setting.framework).releases
    return next((release for release in releases if versions_match(version, release.version)), None)


def likely_release(
    setting: Setting, libraries: Sequence[str], pin: str | None, cudnn: str | None
) -> Release | None:
    """With no version in the log: the newest that has these needs."""
    if not setting.framework or setting.version:
        return stated_release(setting)
    known = load_framework(setting.framework)
    asked = {name for name in libraries if cuda.toolkits_with(name) or "cudnn" in name}
    for release in reversed(known.releases):
        if setting.python and not in_ranges(setting.python, release.python):
            continue
        as_run = replace(setting, version=release.version)
        if (asked or cudnn) and setting.system == "Windows" and _lacks_windows_gpu(known, as_run):
            continue
        build = gpu_build(setting, release)
        if cudnn and build and build.cudnn == cudnn:
            return release
        if asked and asked <= _files(build):
            return release
        if pin and any(pin in one.pip for one in known.breaks_of(release)):
            return release
    return None


def gpu_build(setting: Setting, release: Release | None) -> Build | None:
    if not (setting.framework and release):
        return None
    builds = [one for one in load_framework(setting.framework).builds_of(release) if one.cuda]
    return next((one for one in builds if setting.cuda in (None, one.cuda)), None)


def built_for(setting: Setting) -> str | None:
    """PyTorch has several builds of a release, so there only the log can say."""
    if setting.cuda or setting.framework != "tensorflow":
        return setting.cuda
    build = gpu_build(setting, stated_release(setting))
    return build.cuda if build else None


def toolkits_having(libraries: Sequence[str]) -> list[str]:
    """Those that have every one of these that the facts know. Oldest first."""
    each = [found for name in libraries if (found := cuda.toolkits_with(name))]
    return [one for one in dict.fromkeys(each[0]) if all(one in e for e in each)] if each else []


def _lacks_windows_gpu(framework: Framework, setting: Setting) -> bool:
    if (last := framework.last_windows_gpu) in (None, "none"):
        return last == "none"
    if setting.version:
        return not in_ranges(minor(setting.version), f"..{last}")
    early = [release for release in framework.releases if in_ranges(release.version, f"..{last}")]
    newest = pythons_in(early[-1].python)[-1]
    return version_key(setting.python or "") > version_key(newest)


def _loads_another_toolkit(setting: Setting, release: Release | None) -> bool:
    """Only a build that brings no CUDA of its own depends on the installed one."""
    build = gpu_build(setting, release)
    if not (setting.toolkit and build and build.cuda and build.cuda_from == "conda-forge"):
        return False
    parts = _parts_that_count(build.cuda)
    return version_key(build.cuda)[:parts] != version_key(setting.toolkit)[:parts]


def _parts_that_count(toolkit: str) -> int:
    """From CUDA 11 on, a driver runs every toolkit of its major version."""
    return 1 if int(major(toolkit)) >= 11 else 2


def _files(build: Build | None) -> set[str]:
    sonames = cuda.sonames(build, build.cuda) if build and build.cuda else ()
    return {*sonames, *filter(None, map(cuda.dll_name, sonames))}


def _of_gpu(setting: Setting) -> Iterator[tuple[str, str]]:
    if not (setting.gpu and (capability := setting.gpu.capabilities[-1])):
        return
    own, built = version_key(capability), built_for(setting)
    has = f"The GPU has capability {' or '.join(setting.gpu.could_be) or capability}"
    if kernels := sorted(setting.kernels, key=version_key):
        told = f"{has}, and the build has kernels for {kernels[0]} to {kernels[-1]}."
        if own < version_key(kernels[0]):
            yield "gpu-older", told
        elif own[0] > version_key(kernels[-1])[0]:
            yield "gpu-newer", told
            yield "gpu-beyond-build", told
        else:
            yield "gpu-served", told
        return
    if built and own >= (7, 0) and library_runs("cuda", built, capability) == "jit":
        yield "gpu-beyond-build", f"{has}, which came after CUDA {built}."
        yield "gpu-newer", f"{has}, which came after CUDA {built}."
    elif not in_ranges(capability, _LONG_SERVED):
        yield "gpu-older" if own < (5, 0) else "gpu-newer", f"{has}."
    elif own < (7, 5) and (not built or in_ranges(built, _DROPPING)):
        yield "gpu-older", f"{has}."
