"""Fills the placeholders in a rule's text, according to the versions in the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stackbuild.base.versions import in_ranges, join_sorted, major, minor, version_key
from stackbuild.compat import drivers
from stackbuild.compat.cuda import describe_span, is_known_toolkit, soname, toolkits_with
from stackbuild.compat.frameworks import Build, Release, pythons_in
from stackbuild.compat.kernels import library_runs
from stackbuild.compat.tables import table
from stackbuild.doctor.diagnosis.context import LogContext, cudnn_release, likely_release
from stackbuild.doctor.diagnosis.rulebook import Rule
from stackbuild.doctor.diagnosis.signs import Hit
from stackbuild.model.finding import Finding

_LIBRARIES = ("cuda", "cupti", "cudnn", "msvc", "library")
_CAPITALS = ("cublasLt", "cusparseLt", "nvJitLink", "nvToolsExt", "libGL", "libSM", "libX")
_MAX_QUOTES = 4
_CONDA = "conda install -c conda-forge"


@dataclass(frozen=True)
class Advice:
    """A rule that matched. Its text may use any public property, or `_REPAIRS`, in braces."""

    rule: Rule
    hits: Sequence[Hit]
    circumstances: Sequence[Hit]
    context: LogContext
    loaded: Sequence[str]
    """The libraries that the log shows being opened."""

    def __getitem__(self, name: str) -> str:
        if repair := _REPAIRS.get(name):
            return repair(self.context)
        values = (hit.values[name] for hit in self.hits if name in hit.values)
        return str(next(values, None) or getattr(self, name))

    @cached_property
    def finding(self) -> Finding:
        quotes = [*dict.fromkeys(hit.quote for hit in self.hits)][:_MAX_QUOTES]
        quotes += [hit.quote for hit in self.circumstances]
        return Finding(
            self.rule.cause,
            re.sub(r"^the ", "The ", self.rule.summary.format_map(self)),
            "\n".join(dict.fromkeys(filter(None, quotes))),
            self.rule.fix.format_map(self),
            tuple(self.names or re.findall(r"^[\w-]+", self.rule.pin or "")),
        )

    @cached_property
    def names(self) -> list[str]:
        found = (hit.values[key] for hit in self.hits for key in _LIBRARIES if key in hit.values)
        return list(dict.fromkeys(map(restore_case, found)))

    @cached_property
    def release(self) -> Release | None:
        libraries = [*self.names, *self.loaded]
        return likely_release(self.context, libraries, self.rule.pin, self._needed_cudnn)

    @property
    def framework(self) -> str:
        facts = self.context.facts
        return facts.titled(self.context.version) if facts else "the framework"

    @property
    def libraries(self) -> str:
        return join_sorted(self.names) if self.names else "a library that it needs"

    @property
    def pin(self) -> str:
        """Returns the rule's requirement, or a tighter one from the facts on this release."""
        own = self.rule.pin or ""
        if not (self.context.facts and self.context.version and self.release and "<" in own):
            return own
        breaks = self.context.facts.breaks_of(self.release)
        start = own.partition("<")[0] + "<"
        pins = [pin for known in breaks for pin in known.pip if pin.startswith(start)]
        return min([own, *pins], key=lambda pin: version_key(pin.removeprefix(start)))

    @property
    def install_pin(self) -> str:
        return f'Install a compatible version:\npython -m pip install "{self.pin}"'

    @property
    def toolkits(self) -> str:
        """Says which CUDA the missing libraries belong to, and which one is installed."""
        if not (wanted := _toolkits_having([*self.names, *self._cudart])):
            return ""
        with_some = {toolkit for name in self.names for toolkit in toolkits_with(name)}
        present = [c for c in _toolkits_having(self.loaded) if c not in with_some]
        has = self.context.toolkit or describe_span(present)
        where = " It is installed, but not found." if has in wanted else f" The log shows {has}."
        return f" That needs CUDA {describe_span(wanted)}.{where if has else ''}"

    @property
    def install_cuda(self) -> str:
        wanted = _toolkits_having([*self.names, *self._cudart])
        build = self._build
        toolkit = build.cuda if build else None
        if wanted and toolkit not in wanted:
            toolkit = wanted[-1]
        folder = _path_advice(self.context)
        if self.context.toolkit in wanted:
            return f"Put CUDA {self.context.toolkit}'s {folder}, and open a new shell."
        if self.context.framework in ("torch", "jax") or not toolkit:
            return install_gpu_build(self.context)
        if toolkit in table("cuda")["conda-forge"]["cuda"]:
            cudnn = f" cudnn={cudnn}" if (cudnn := _cudnn_for(build)) else ""
            return _from_conda(self.context, f"cudatoolkit={toolkit}{cudnn}")
        if self.context.framework == "tensorflow" and in_ranges(toolkit, "12.."):
            return install_gpu_build(self.context)
        return f"Install CUDA {toolkit}, and put its {folder}."

    @property
    def cudnn_versions(self) -> str:
        found, needed = (cudnn_release(self[name]) for name in ("found", "needed"))
        return f"cuDNN {found} was loaded, and {self.framework} needs {needed}"

    @property
    def install_cudnn(self) -> str:
        version = self._needed_cudnn or (self.context.version and _cudnn_for(self._build))
        if (named := self._named_cudnn) and major(version or "") != named:
            version = named
        folder = _path_advice(self.context)
        if not version:
            return f"Install the right cuDNN, and put its {folder}."
        if self._is_before(min(table("cuda")["conda-forge"]["cudnn"], key=version_key)):
            return f"Install cuDNN {version} from NVIDIA's archive, and put its {folder}."
        return _from_conda(self.context, f'"cudnn>={version},<{int(major(version)) + 1}"')

    @property
    def predates_facts(self) -> bool:
        """Tells whether the missing libraries are older than those of any known release."""
        if self.release or not self.context.facts:
            return False
        first = self.context.facts.releases[0]
        if not ((build := self.context.gpu_build(first)) and build.cuda):
            return False
        wanted = _toolkits_having(self.names)
        is_earlier = bool(wanted) and version_key(wanted[-1]) < version_key(build.cuda)
        return is_earlier or self._is_before(build.cudnn or "0")

    def _is_before(self, cudnn: str) -> bool:
        own = version_key(self._needed_cudnn or self._named_cudnn or "")
        return bool(own) and own < version_key(cudnn)[: len(own)]

    @property
    def _named_cudnn(self) -> str | None:
        named = re.search(r"cudnn\w*?(?:\.so\.|64_)(\d)", " ".join(self.names))
        return named[1] if named else None

    @property
    def _build(self) -> Build | None:
        return self.context.gpu_build(self.release)

    @property
    def _cudart(self) -> list[str]:
        """Returns cudart's name, which narrows the toolkit down better than other libraries."""
        built = self.context.built_for
        own = [soname("cudart", built)] if built and is_known_toolkit(built) else []
        return [name for name in self.loaded if "cudart" in name] or own

    @property
    def _needed_cudnn(self) -> str | None:
        hits = self.hits if self.rule.cause == "cudnn-mismatch" else ()
        needed = next((hit.values["needed"] for hit in hits if "needed" in hit.values), None)
        return needed and minor(cudnn_release(needed))


def _toolkits_having(libraries: Sequence[str]) -> list[str]:
    """Returns the toolkits that have all of these libraries, ignoring unknown ones."""
    each = [found for name in libraries if (found := toolkits_with(name))]
    return [one for one in dict.fromkeys(each[0]) if all(one in e for e in each)] if each else []


def restore_case(library: str) -> str:
    """Restores the capitals in a library's name, as signs are matched in lower case."""
    for word in _CAPITALS:
        library = library.replace(word.lower(), word)
    return library


def install_gpu_build(context: LogContext) -> str:
    name, stated = context.framework, context.release
    same = f"=={context.version.partition('+')[0]}" if context.version else ""
    start = "Install its GPU build, with the CUDA that goes with it:\npython -m pip"
    if name == "torch" and context.system == "Windows":
        return (
            "On Windows, PyPI has only CPU builds. Remove this one, and then run the command "
            "for a CUDA version on PyTorch's Get Started page:\npython -m pip uninstall torch"
        )
    if name == "torch":
        return f'{start} install --force-reinstall "torch{same}"'
    if name == "jax":
        return f'{start} install --upgrade "jax[cuda12]"'
    if name == "onnxruntime":
        again = f'python -m pip install --force-reinstall "onnxruntime-gpu{same}"'
        return f"{start} uninstall onnxruntime\n{again}"
    if name != "tensorflow":
        return (
            f"Install the CUDA that the program was built for, and put its {_path_advice(context)}."
        )
    build = context.gpu_build(stated)
    if build and build.cuda_from == "conda-forge":
        toolkit = f"cudatoolkit={build.cuda} cudnn={_cudnn_for(build)}"
        return f'{start} install "{build.package}{same}"\n{_CONDA} {toolkit}'
    return f'{start} install "tensorflow[and-cuda]{same}"'


def update_driver(context: LogContext) -> str:
    built = context.built_for
    floor = drivers.native_floor(built) if built else None
    on_windows = context.system in ("Windows", "WSL")
    least = f" to {floor.windows if on_windows else floor.linux} or later" if floor else ""
    where = " in Windows" if context.system == "WSL" else ""
    allowed = context.cuda_allowed
    other = f" Or install a build for CUDA {allowed} or earlier." if allowed else ""
    return f"Update NVIDIA's driver{where}{least}, and restart.{other}"


def newer_build(context: LogContext) -> str:
    capability = context.gpu and context.gpu.capability
    toolkits = table("cuda")["toolkits"]
    fitting = (
        c for c in toolkits if capability and library_runs("cuda", c, capability) == "native"
    )
    first = next(fitting, None)
    built = f"CUDA {first} or later" if first else "a later CUDA"
    return f"Install a build for {built}. Updating the system's toolkit does not change a build."


def other_python(context: LogContext) -> str:
    release = context.release
    if context.facts and not context.version:
        release = context.facts.releases[-1]
    if not (release and (pythons := pythons_in(release.python))):
        return "Use a 64-bit Python that is as old as the release, and an up-to-date pip."
    if context.version and context.python in pythons:
        return (
            f"Release {release.version} has builds for Python {context.python}, though not for "
            "every system or on every index. Check that pip belongs to that Python and that it is "
            "64-bit, and upgrade pip:\npython -m pip install --upgrade pip"
        )
    return (
        f"Release {release.version} has builds for 64-bit Python {join_sorted(pythons)}. Make an "
        f"environment with one, and upgrade its pip:\nconda create -n ml python={pythons[-1]}"
        "\nconda activate ml"
    )


def leave_windows(context: LogContext) -> str:
    if context.framework != "tensorflow":
        return "Use WSL2, where Linux's builds reach the GPU through Windows' driver."
    return (
        "Use WSL2. Or go back to TensorFlow 2.10, the last with a GPU on native Windows:\n"
        "conda create -n tf -c conda-forge python=3.10 cudatoolkit=11.2 cudnn=8.1\n"
        'conda activate tf\npython -m pip install "tensorflow<2.11" "numpy<2"'
    )


def install_xla_tools(context: LogContext) -> str:
    if context.system == "Windows":
        return (
            "Install the framework's CUDA toolkit from NVIDIA, put its bin folder on PATH, and "
            "copy its nvvm\\libdevice\\libdevice.10.bc to the folder that you run in."
        )
    return (
        "Take any older ptxas off PATH. Install both, and name the folder that holds "
        f"nvvm/libdevice:\n{_CONDA} cuda-nvcc\n"
        "export XLA_FLAGS=--xla_gpu_cuda_data_dir=$CONDA_PREFIX"
    )


def _path_advice(context: LogContext) -> str:
    return "bin folder on PATH" if context.system == "Windows" else "lib folder on LD_LIBRARY_PATH"


def _from_conda(context: LogContext, packages: str) -> str:
    path = "\nexport LD_LIBRARY_PATH=$CONDA_PREFIX/lib" * (context.system != "Windows")
    by_hand = f"Install it from NVIDIA, and put its {_path_advice(context)}."
    return f"{by_hand} Or, with conda:\n{_CONDA} {packages}{path}"


def _cudnn_for(build: Build | None) -> str | None:
    if not (build and build.cudnn):
        return None
    own, offered = build.cudnn, table("cuda")["conda-forge"]["cudnn"]
    return next((c for c in offered if in_ranges(c, f"{own}..{major(own)}")), own)


_REPAIRS = {
    one.__name__: one
    for one in (
        install_gpu_build,
        install_xla_tools,
        leave_windows,
        newer_build,
        other_python,
        update_driver,
    )
}
"""The placeholders that depend only on the log's context."""
