"""Reads what pip and conda have installed in an environment, and each framework's build."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from stackbuild.base.versions import major, versions_match
from stackbuild.compat.frameworks import Build, Framework
from stackbuild.doctor.environment.interpreter import Interpreter
from stackbuild.doctor.shell import shell_command

# The files that record how each framework was built, relative to site-packages.
_BUILD_INFO = {
    "tensorflow": ("tensorflow*/python/platform/build_info.py",),
    "torch": ("torch/version.py",),
    "onnxruntime": ("onnxruntime/capi/*_info.py",),
}
_EQUALS = r"""['"]?(?:: [\w\[\]]+)?\s*[=:,]\s*"""
_CUDA = re.compile(rf"""\bcuda(?:_version(?:_number)?)?{_EQUALS}['"](\d+\.\d+)""")
# TensorFlow for Windows writes 11.2 as 64_112.
_CUDA_ON_WINDOWS = re.compile(rf"""\bcuda_version{_EQUALS}['"]64_(\d\d?)(\d)['"]""")
_CUDNN = re.compile(rf"""\bcudnn_version(?:_number)?{_EQUALS}['"](?:64_)?(\d\d?)\b""")
_VERSION = re.compile(rf"""^__version__{_EQUALS}['"]([^'"]+)""", re.MULTILINE)
_IS_CUDA_BUILD = re.compile(rf"is_cuda_build{_EQUALS}True")
_CPU_ONNX = re.compile(rf"""package_name{_EQUALS}['"]onnxruntime['"]""")
_JAX_CUDA = re.compile(r"^jax-cuda(\d+)-plugin |^jaxlib .*\+cuda(\d\d)")


@dataclass(frozen=True)
class PipPackage:
    name: str
    version: str
    folder: Path
    """The entry of sys.path that holds it."""
    requires: Sequence[str]
    installer: str
    """`pip`, `uv` or `conda`, or empty if it was not recorded."""


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    build: str


@dataclass(frozen=True)
class EnvPackages:
    python: Interpreter
    every: Sequence[PipPackage]
    """The Python distributions, in import order."""
    conda: Mapping[str, CondaPackage]

    def get(self, name: str) -> PipPackage | None:
        return next((one for one in self.every if one.name == canonicalize_name(name)), None)

    def copies_of(self, framework: Framework) -> list[PipPackage]:
        names = (*framework.distributions, *framework.elsewhere)
        return [one for one in self.every if one.name in names]

    def pip(self, verb: str, *words: str) -> str:
        """Returns a pip command for this environment, or a uv command if it has no pip."""
        python = str(self.python.executable)
        if not self.get("pip"):
            return self.command("uv", "pip", verb, "--python", python, *words)
        command = self.command(python, "-m", "pip", verb, *words)
        # PowerShell takes a quoted program for a string.
        return f"& {command}" if command.startswith('"') else command

    def conda_install(self, *words: str) -> str:
        return self.command("conda", "install", "-p", str(self.python.prefix), *words)

    def command(self, *words: str) -> str:
        return shell_command(words, windows=self.python.windows)


def read_packages(python: Interpreter) -> EnvPackages:
    # A record is named NAME-VERSION-BUILD.json, and only the name may hold a hyphen.
    records = (file.stem.rsplit("-", 2) for file in python.prefix.glob("conda-meta/*-*-*.json"))
    conda = {name: CondaPackage(name, version, build) for name, version, build in records}
    every = [one for folder in dict.fromkeys(python.path) for one in _packages_in(folder)]
    return EnvPackages(python, every, conda)


def _packages_in(folder: Path) -> Iterator[PipPackage]:
    for found in distributions(path=[str(folder)]):
        # An interrupted pip leaves records that are empty or cut short.
        with suppress(OSError, ValueError, TypeError):
            fields = found.metadata
            if "Name" in fields and "Version" in fields:
                name = canonicalize_name(fields["Name"])
                installer = (found.read_text("INSTALLER") or "").strip()
                yield PipPackage(name, fields["Version"], folder, found.requires or (), installer)


@dataclass(frozen=True)
class Install:
    """An installed framework, as its own files describe it."""

    framework: Framework
    env: EnvPackages
    folder: Path
    version: str | None
    owners: Sequence[PipPackage]
    """The distributions of this framework in its folder. They overwrite each other's files."""
    for_gpu: bool = False
    cuda: str | None = None
    """The CUDA that it was built for. It is None if the build does not say."""
    cudnn: str | None = None
    build: Build | None = None
    """The CUDA build in the facts that is most like it."""

    @property
    def title(self) -> str:
        return self.framework.titled(self.version)

    @property
    def release(self) -> str | None:
        return self.version and self.version.partition("+")[0]

    def pip_install(self, build: Build) -> str:
        return self.env.pip("install", f"{build.with_extras}=={self.release}", *build.requires)


def read_install(framework: Framework, packages: EnvPackages) -> Install:
    folder = packages.python.modules[framework.name]
    files = (
        f for pattern in _BUILD_INFO.get(framework.name, ()) for f in folder.parent.glob(pattern)
    )
    info = "\n".join(file.read_text("utf-8", "replace") for file in files)
    owners = [copy for copy in packages.copies_of(framework) if copy.folder == folder.parent]
    stated = _VERSION.search(info)
    version = stated[1] if stated else owners[0].version if owners else None

    cuda = _cuda(framework, info, packages)
    for_gpu = {
        "tensorflow": bool(_IS_CUDA_BUILD.search(info)),
        # The CPU's wheel, installed over the GPU's, leaves these libraries and replaces the info.
        "onnxruntime": any(folder.glob("capi/*providers_cuda*")) and not _CPU_ONNX.search(info),
    }.get(framework.name, cuda is not None)
    if not for_gpu:
        return Install(framework, packages, folder, version, owners)

    builds = framework.cuda_builds(version and version.partition("+")[0])
    build = next((b for b in builds if not cuda or versions_match(cuda, b.cuda or "")), None)
    cudnn = found[1] if (found := _CUDNN.search(info)) else None
    if build:
        cuda = build.cuda
        cudnn = build.cudnn if not cudnn or cudnn == major(build.cudnn or "") else cudnn
    return Install(framework, packages, folder, version, owners, True, cuda, cudnn, build)


def _cuda(framework: Framework, info: str, packages: EnvPackages) -> str | None:
    if framework.name == "jax":
        named = [f"{p.name} {p.version}" for p in packages.every]
        if jaxlib := packages.conda.get("jaxlib"):
            named.append(f"jaxlib {jaxlib.version}+{jaxlib.build}")
        matches = filter(None, map(_JAX_CUDA.search, named))
        return next((match[1] or match[2] for match in matches), None)
    if found := _CUDA_ON_WINDOWS.search(info):
        return f"{found[1]}.{found[2]}"
    return found[1] if (found := _CUDA.search(info)) else None
