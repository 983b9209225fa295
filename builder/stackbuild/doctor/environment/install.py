"""Which release and build of a framework an environment holds, from the framework's own files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stackbuild.base.versions import in_ranges, major, versions_match
from stackbuild.compat.frameworks import Build, Framework
from stackbuild.doctor.environment.packages import Package, Packages

# The files in which each notes how it was built, from the folder that holds its package.
_NOTES = {
    "tensorflow": ("tensorflow*/python/platform/build_info.py",),
    "torch": ("torch/version.py",),
    "onnxruntime": ("onnxruntime/capi/*_info.py",),
}
_IS = r"""['"]?(?:: [\w\[\]]+)?\s*[=:,]\s*"""
_CUDA = re.compile(rf"""\bcuda(?:_version(?:_number)?)?{_IS}['"](\d+\.\d+)""")
# TensorFlow for Windows writes 11.2 as 64_112.
_CUDA_ON_WINDOWS = re.compile(rf"""\bcuda_version{_IS}['"]64_(\d\d?)(\d)['"]""")
_CUDNN = re.compile(rf"""\bcudnn_version(?:_number)?{_IS}['"](?:64_)?(\d\d?)\b""")
_VERSION = re.compile(rf"""^__version__{_IS}['"]([^'"]+)""", re.MULTILINE)
_IS_CUDA_BUILD = re.compile(rf"is_cuda_build{_IS}True")
_JAX_CUDA = re.compile(r"^jax-cuda(\d+)-plugin |^jaxlib .*\+cuda(\d\d)")


@dataclass(frozen=True)
class Install:
    framework: Framework
    folder: Path
    version: str | None
    owners: Sequence[Package]
    """The distributions of this framework beside it. They overwrite each other's files."""
    for_gpu: bool
    cuda: str | None
    """What it was built for. None too where a CUDA build does not say."""
    cudnn: str | None
    build: Build | None
    """The CUDA build in the facts that is most like it."""

    @property
    def title(self) -> str:
        return f"{self.framework.title} {self.version or ''}".rstrip()

    @property
    def release(self) -> str | None:
        return self.version and self.version.partition("+")[0]


def read_install(framework: Framework, packages: Packages) -> Install:
    folder = packages.python.modules[framework.name]
    files = (f for pattern in _NOTES.get(framework.name, ()) for f in folder.parent.glob(pattern))
    notes = "\n".join(file.read_text("utf-8", "replace") for file in files)
    owners = [p for p in packages.every if p.folder == folder.parent and is_of(framework, p.name)]
    noted = _VERSION.search(notes)
    version = noted[1] if noted else owners[0].version if owners else None

    cuda = _cuda(framework, notes, packages)
    for_gpu = {
        "tensorflow": bool(_IS_CUDA_BUILD.search(notes)),
        # The CPU's wheel, installed over the GPU's, leaves these libraries and replaces the notes.
        "onnxruntime": any(folder.glob("capi/*providers_cuda*")) and _is_gpu_package(notes),
    }.get(framework.name, cuda is not None)
    if not for_gpu:
        return Install(framework, folder, version, owners, False, None, None, None)

    release = (version or "").partition("+")[0]
    builds = [b for b in framework.builds if b.cuda and release and in_ranges(release, b.releases)]
    build = next((b for b in builds if not cuda or versions_match(cuda, b.cuda or "")), None)
    cudnn = found[1] if (found := _CUDNN.search(notes)) else None
    if build:
        cuda = build.cuda
        cudnn = build.cudnn if not cudnn or cudnn == major(build.cudnn or "") else cudnn
    return Install(framework, folder, version, owners, True, cuda, cudnn, build)


def is_of(framework: Framework, distribution: str) -> bool:
    return distribution in (*framework.distributions, *framework.elsewhere)


def _is_gpu_package(notes: str) -> bool:
    return not re.search(rf"""package_name{_IS}['"]onnxruntime['"]""", notes)


def _cuda(framework: Framework, notes: str, packages: Packages) -> str | None:
    if framework.name == "jax":
        named = [f"{p.name} {p.version}" for p in packages.every]
        if jaxlib := packages.conda.get("jaxlib"):
            named.append(f"jaxlib {jaxlib.version}+{jaxlib.build}")
        matches = filter(None, map(_JAX_CUDA.search, named))
        return next((match[1] or match[2] for match in matches), None)
    if found := _CUDA_ON_WINDOWS.search(notes):
        return f"{found[1]}.{found[2]}"
    return found[1] if (found := _CUDA.search(notes)) else None
