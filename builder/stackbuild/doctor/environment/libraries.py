"""Finds libraries that are missing, too old, or hidden by another copy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stackbuild.base.versions import join_sorted, version_key
from stackbuild.compat.cuda import cuda_choices, cudnn_choices, describe_span, toolkits_with
from stackbuild.doctor.environment.install import EnvPackages, Install
from stackbuild.doctor.environment.search import VISUAL_CPP, Library, version_of
from stackbuild.model.finding import Finding


def check_visual_cpp(install: Install, libraries: Sequence[Library]) -> Iterator[Finding]:
    if names := [one.name for one in libraries if not one.found and VISUAL_CPP.fullmatch(one.name)]:
        yield Finding(
            "msvc-runtime-missing",
            f"{install.title} needs Microsoft's Visual C++ runtime, which is not installed.",
            f"It links {join_sorted(names)}, and neither Windows nor PATH has that.",
            "Install the Visual C++ Redistributable for x64:\n"
            "winget install Microsoft.VCRedist.2015+.x64",
        )


def check_cuda(install: Install, libraries: Sequence[Library]) -> Iterator[Finding]:
    missing = [one for one in libraries if not one.found and not VISUAL_CPP.fullmatch(one.name)]
    if not missing:
        return
    only_cudnn = all("cudnn" in one.name for one in missing)
    cuda, cudnn = f"CUDA {install.cuda or ''}".strip(), f"cuDNN {install.cudnn or ''}".strip()
    lacks = cudnn if only_cudnn else f"libraries of {cuda}"
    evidence = [f"Not found: {', '.join(one.name for one in missing)}."]
    evidence += [_describe_skipped(file) for one in missing for file in one.other_versions[:1]]
    strays = [one.elsewhere[0] for one in missing if one.elsewhere]
    folders = [*dict.fromkeys(file.parent for file in strays)]
    for folder in folders:
        names = join_sorted(file.name for file in strays if file.parent == folder)
        evidence.append(f"{folder} has {names}, but is not on {_variable(install.env)}.")
    if len(strays) == len(missing):
        fix = _put_first(folders, install.env)
    else:
        fix = _install_cuda(install, cudnn if only_cudnn else f"{cuda} and {cudnn}")
    yield Finding(
        "cudnn-missing" if only_cudnn else "cuda-library-missing",
        f"{install.title} cannot find {lacks}, so it cannot use a GPU.",
        "\n".join(evidence),
        fix,
        tuple(one.name for one in missing),
    )


def check_copies(install: Install, libraries: Sequence[Library]) -> Iterator[Finding]:
    hiding = []
    for one in libraries:
        if not one.found or VISUAL_CPP.fullmatch(one.name):
            continue
        if "cudnn" in one.name and _is_before(one.found, install.cudnn):
            yield _old_cudnn(install, one, one.found)
        elif own := _own_copy_behind(one.found, one.hidden, install.env):
            hiding.append((one.found, own))
    if hiding:
        folders = join_sorted(str(found.parent) for found, _ in hiding)
        yield Finding(
            "cuda-library-hidden",
            f"{install.title} loads other copies of CUDA's libraries than this environment's.",
            "\n".join(f"{_shown(found)} comes before {_shown(own)}." for found, own in hiding),
            f"Take {folders} off {_variable(install.env)}.",
        )


def _old_cudnn(install: Install, library: Library, found: Path) -> Finding:
    others = (*library.hidden, *library.elsewhere)
    better = next((f for f in others if version_of(f) and not _is_before(f, install.cudnn)), None)
    cudnn = f"cuDNN {install.cudnn}"
    return Finding(
        "cudnn-mismatch",
        f"{install.title} was built for {cudnn}, and finds an older one.",
        f"It loads {_shown(found)}" + (f", which hides {_shown(better)}." if better else "."),
        _put_first([better.parent], install.env) if better else _install_cuda(install, cudnn),
    )


def _own_copy_behind(found: Path, hidden: Sequence[Path], packages: EnvPackages) -> Path | None:
    """Returns the environment's own copy, if an older or unknown one from outside hides it."""
    inside = (packages.python.prefix, *packages.python.path)
    own = next((f for f in (found, *hidden) if any(map(f.is_relative_to, inside))), found)
    if own.stat().st_size == found.stat().st_size:
        return None
    wanted = version_of(own)
    return None if wanted and version_of(found) and not _is_before(found, wanted) else own


def _is_before(library: Path, least: str | None) -> bool:
    version = version_of(library)
    return bool(version and least and version_key(version) < version_key(least))


def _shown(library: Path) -> str:
    return f"{library} ({version})" if (version := version_of(library)) else str(library)


def _describe_skipped(file: Path) -> str:
    span = describe_span(toolkits_with(file.name))
    return f"{file} is " + (f"from CUDA {span}." if span else "another version.")


def _variable(packages: EnvPackages) -> str:
    return "PATH" if packages.python.windows else "LD_LIBRARY_PATH"


def _put_first(folders: Sequence[Path], packages: EnvPackages) -> str:
    if packages.python.windows:
        quoted = ";".join(map(str, folders)).replace("'", "''")
        return f"Put that first on PATH. In PowerShell:\n$env:PATH = '{quoted};' + $env:PATH"
    quoted = packages.command(":".join(map(str, folders)))
    return (
        "Put that first on LD_LIBRARY_PATH:\n"
        f"export LD_LIBRARY_PATH={quoted}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
    )


def _install_cuda(install: Install, what: str) -> str:
    build, python = install.build, install.env.python
    if build and build.cuda_from == "conda-forge" and install.env.conda:
        day = install.framework.releases[-1].day
        cuda = cuda_choices(build, day)[0]
        wanted = [f"cudatoolkit={cuda}", f"cudnn={cudnn_choices(build, cuda, day)[0]}"]
        return f"Install {what}:\n{install.env.conda_install('-c', 'conda-forge', *wanted)}"
    from_wheels = build and build.source == "pypi" and build.cuda_from != "conda-forge"
    if build and from_wheels and not python.windows:
        return f"Install the wheels of {what} that it asks for:\n{install.pip_install(build)}"
    folder = "bin" if python.windows else "lib64"
    return f"Install {what} from NVIDIA, with the {folder} folder on {_variable(install.env)}."
