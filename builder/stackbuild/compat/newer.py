"""Derives the builds of a release that is newer than the facts from its package metadata."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from stackbuild.base.versions import major, minor, version_key
from stackbuild.compat.cuda import has_soname
from stackbuild.compat.frameworks import Build, Framework, Release
from stackbuild.compat.spec import Spec
from stackbuild.compat.tables import table
from stackbuild.model.recipe import NO_CUDA

_RUNTIME = r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?"
_CUDNN = r"nvidia-cudnn(-cu\d+)?"
_CUDA_EXTRA = r"cuda\d+"
# These libraries come with cuDNN, so a release that requires cuDNN uses them too.
_IMPLIED_BY = {"cudart": "cudnn", "cublas": "cudnn", "cublasLt": "cudnn"}


@dataclass(frozen=True)
class PublishedVersion:
    """One version of a distribution, as its Linux wheels describe it."""

    version: str
    day: date
    pythons: frozenset[str]
    requires: Callable[[Sequence[str]], list[Requirement]]
    """Returns its dependencies inside a stack, given the extras."""
    extras: Sequence[str]


FindVersion = Callable[[str, SpecifierSet], PublishedVersion | None]
"""Returns the newest version of a distribution that the specifiers allow."""


def release_from_metadata(spec: Spec, find: FindVersion) -> Release | None:
    """Returns the newest matching release, assuming the package names of the last known one."""
    framework = spec.framework
    patterns = framework.builds_of(framework.releases[-1])
    on_pypi = [pattern for pattern in patterns if pattern.source == "pypi"]
    found = [one for build in on_pypi if (one := find(build.package, spec.versions))]
    if not found:
        return None
    newest = max(found, key=lambda published: version_key(published.version))
    exactly = SpecifierSet(f"=={newest.version}")

    builds: dict[tuple[str, tuple[str, ...]], Build] = {}
    for pattern in on_pypi:
        if published := find(pattern.package, exactly):
            for extras in _extras(pattern, published):
                if build := _build(framework, pattern, published, extras, find):
                    builds.setdefault((pattern.package, extras), build)
    if not builds:
        return None
    own = tuple(builds.values())
    return Release(newest.version, newest.day, own[0].python or "", own + _on_index(spec, own[0]))


def _extras(pattern: Build, published: PublishedVersion) -> list[tuple[str, ...]]:
    """Returns the extras of each build. JAX has one per major CUDA version, and they change."""
    if any(re.fullmatch(_CUDA_EXTRA, extra) for extra in pattern.extras):
        return [(extra,) for extra in sorted(published.extras) if re.fullmatch(_CUDA_EXTRA, extra)]
    return [tuple(pattern.extras)]


def _build(
    framework: Framework,
    pattern: Build,
    published: PublishedVersion,
    extras: tuple[str, ...],
    find: FindVersion,
) -> Build | None:
    needs, pythons = published.requires(extras), published.pythons
    # JAX itself is pure Python. Its jaxlib and its plugin decide the Pythons and CUDA.
    for need in [need for need in needs if need.name.startswith(framework.name)]:
        if not (part := find(need.name, need.specifier)):
            return None
        needs += part.requires(sorted(need.extras))
        pythons &= part.pythons
    if not pythons:
        return None
    build = Build(
        releases=published.version,
        source="pypi",
        package=pattern.package,
        basis="its package metadata",
        extras=extras,
        python=" ".join(sorted(pythons)),
    )
    return _with_cuda(build, pattern, needs) if pattern.cuda else build


def _with_cuda(build: Build, pattern: Build, needs: Sequence[Requirement]) -> Build | None:
    runtime, cudnn_wheel = _named(_RUNTIME, needs), _named(_CUDNN, needs)
    if not cudnn_wheel or not (cudnn := _lower_bound(cudnn_wheel)):
        return None
    suffix = cudnn_wheel.name.rpartition("-cu")[2]
    cuda = (runtime and _lower_bound(runtime)) or (f"{suffix}.0" if suffix.isdecimal() else None)
    if not cuda:
        return None
    text = " ".join(map(str, needs))
    return replace(
        build,
        cuda=cuda,
        cudnn=cudnn,
        cuda_from="wheels" if _can_be_pinned(cuda, cudnn, runtime, cudnn_wheel) else "itself",
        libraries=tuple(
            library
            for library in pattern.libraries
            if _IMPLIED_BY.get(library, library) in text and has_soname(library, cuda)
        ),
    )


def _can_be_pinned(cuda: str, cudnn: str, *wheels: Requirement | None) -> bool:
    """Tells whether it accepts a range of NVIDIA's wheels that includes known versions."""
    known = table("cuda")["wheels"]
    if any(clause.operator == "==" for wheel in wheels if wheel for clause in wheel.specifier):
        return False
    return cuda in known["cuda"] and any(
        major(own) == major(cudnn) and version_key(own) >= version_key(cudnn)
        for own in known["cudnn"][major(cuda)]
    )


def _on_index(spec: Spec, like: Build) -> tuple[Build, ...]:
    """Returns the builds assumed to be on the framework's index: the CPU's, and any tagged one."""
    if not spec.framework.has_own_index:
        return ()
    cpu = Build(like.releases, "index", like.package, "the releases before it", python=like.python)
    if not spec.tagged or spec.cuda == NO_CUDA or like.cudnn is None:
        return (cpu,)
    return cpu, replace(cpu, basis="the tag alone", cuda=spec.cuda, cudnn=major(like.cudnn))


def _named(pattern: str, needs: Sequence[Requirement]) -> Requirement | None:
    return next((n for n in needs if re.fullmatch(pattern, canonicalize_name(n.name))), None)


def _lower_bound(need: Requirement) -> str | None:
    floors = [c.version for c in need.specifier if c.operator in ("==", ">=", "~=", ">")]
    return minor(f"{max(floors, key=version_key).removesuffix('.*')}.0") if floors else None
