"""Findings on which copy of a framework is imported, and on whether it has CUDA at all."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch

from stackbuild.base.versions import in_ranges, join_sorted, minor, version_key
from stackbuild.compat.host import Host
from stackbuild.doctor.environment.install import Install, is_of
from stackbuild.doctor.environment.packages import Packages
from stackbuild.model.finding import Finding

# Whoever installs one of these means to use a GPU. NCCL's wheel comes with XGBoost unasked.
_SIGNS = ("cudatoolkit", "cudnn", "pytorch-cuda", "nvidia-cudnn-*", "nvidia-cuda-runtime*")


@dataclass(frozen=True)
class _Shadow:
    evidence: str
    fix: str
    over_cuda: bool = False


def signs_of_cuda(packages: Packages) -> list[str]:
    names = (*packages.conda, *(package.name for package in packages.every))
    return [name for name in names if any(fnmatch(name, sign) for sign in _SIGNS)]


def wrong_build(
    install: Install, packages: Packages, host: Host, signs: list[str]
) -> Iterator[Finding]:
    """`signs` are packages of CUDA that no other framework here accounts for."""
    shadow = _over_conda(install, packages) or _over_pip(install, packages)
    wanted = [f"This machine has the {gpu.name}." for gpu in host.gpus[:1]]
    wanted += [f"The environment has {join_sorted(signs)}."] if signs else []
    if install.for_gpu or not (wanted or (shadow and shadow.over_cuda)):
        if shadow:
            summary = f"One copy of {install.framework.title} shadows another."
            yield Finding("package-shadowed", summary, shadow.evidence, shadow.fix)
        return
    evidence = [f"{install.folder} was built without CUDA.", *wanted]
    last = install.framework.last_windows_gpu
    if packages.python.windows and last and not _is_up_to(install, last):
        yield _not_on_windows(install, last, packages, "\n".join(evidence))
        return
    yield Finding(
        "cpu-only-build",
        f"{install.title} is a build for the CPU, so no driver or toolkit gives it the GPU.",
        "\n".join([shadow.evidence, *evidence] if shadow else evidence),
        shadow.fix if shadow and shadow.over_cuda else _cuda_build(install, packages),
    )


def _over_conda(install: Install, packages: Packages) -> _Shadow | None:
    """pip removes conda's files and leaves its record, or puts its own ahead on sys.path."""
    framework = install.framework
    names = {"torch": ("pytorch",), "tensorflow": ("tensorflow-base",)}.get(framework.name, ())
    record = next(filter(None, map(packages.conda.get, (*names, framework.name))), None)
    if not record or not install.version:
        return None
    has_cuda = any(word in record.build for word in ("cuda", "gpu"))
    is_inside = install.folder.is_relative_to(packages.python.prefix)
    is_same = version_key(install.release or "") == version_key(record.version)
    # Conda's builds of PyTorch have versions such as 1.7.0a0, so only pip's record tells.
    by_pip = any(owner.installer in ("pip", "uv") for owner in install.owners)
    if is_inside and (not by_pip or (is_same and install.for_gpu >= has_cuda)):
        return None
    steps = ["Remove pip's copy, and so use conda's:", _uninstall(install, packages)]
    if is_inside:
        exact = f"{record.name}={record.version}={record.build}"
        steps.append(packages.conda_install("--force-reinstall", exact))
    return _Shadow(
        f"conda installed {record.name} {record.version} ({record.build}), "
        f"but Python imports pip's {install.version} from {install.folder.parent}.",
        "\n".join(steps),
        has_cuda,
    )


def _over_pip(install: Install, packages: Packages) -> _Shadow | None:
    copies = [p for p in packages.every if is_of(install.framework, p.name)]
    inside = [p for p in copies if p.folder.is_relative_to(packages.python.prefix)]
    if inside and not install.folder.is_relative_to(packages.python.prefix):
        return _Shadow(
            f"Python imports {install.folder}, ahead of {inside[0].name} {inside[0].version} in "
            f"{inside[0].folder}.",
            f"Remove the first, or keep {install.folder.parent} off sys.path: see PYTHONPATH, and "
            "set PYTHONNOUSERSITE=1.",
        )
    rivals = [p for p in install.owners if p.name in install.framework.distributions]
    for_gpu = next((p for p in rivals if p.name.endswith("-gpu")), None)
    # tensorflow beside tensorflow-gpu of one version is common, and the same files from 2.1 on.
    if len({p.version for p in rivals}) < 2 and (install.for_gpu or len(rivals) < 2):
        return None
    keep = for_gpu or min(rivals, key=lambda package: package.name)
    return _Shadow(
        f"{join_sorted(f'{p.name} {p.version}' for p in rivals)}"
        " have written over each other's files.",
        f"Remove them all, and install one:\n{_uninstall(install, packages)}\n"
        f"{packages.pip('install', f'{keep.name}=={keep.version}')}",
        over_cuda=for_gpu is not None,
    )


def _uninstall(install: Install, packages: Packages) -> str:
    names = sorted({owner.name for owner in install.owners}) or [install.framework.name]
    return packages.pip("uninstall", *names)


def _is_up_to(install: Install, last: str) -> bool:
    return last != "none" and in_ranges(install.release or "0", f"..{last}")


def _not_on_windows(install: Install, last: str, packages: Packages, evidence: str) -> Finding:
    title, name = install.framework.title, install.framework.name
    summary, fix = f"{title} has no GPU build for Windows", "Use it in WSL2, as a stack does."
    if last != "none":
        summary += f" after {last}"
        final = [r for r in install.framework.releases if minor(r.version) == last][-1]
        if in_ranges(packages.python.version, final.python):
            back = packages.pip("install", f"{name}=={final.version}")
            fix += f" Or go back, and then install NVIDIA's toolkit and cuDNN:\n{back}"
    return Finding("windows-gpu-unsupported", f"{summary}.", evidence, fix)


def _cuda_build(install: Install, packages: Packages) -> str:
    framework, release = install.framework, install.release
    builds = [b for b in framework.builds if b.cuda and in_ranges(release or "0", b.releases)]
    build = next((build for build in builds if build.source == "pypi"), None)
    # Of PyTorch, PyPI has CUDA builds for Linux alone.
    if not build or (packages.python.windows and framework.index_setting):
        index = ", from its own wheel index" if framework.index_setting else ""
        return f"Replace it with a CUDA build of {framework.title}{index}."
    wanted = packages.pip("install", f"{build.with_extras}=={release}", *build.requires)
    return (
        f"Replace it with the CUDA {build.cuda} build:\n{_uninstall(install, packages)}\n{wanted}"
    )
