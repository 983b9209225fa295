"""The parts of a rule's words that depend on the versions in the log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from stackbuild.base.versions import in_ranges, join_sorted, major, minor, version_key
from stackbuild.compat.cuda import is_known_toolkit, soname, toolkits_with
from stackbuild.compat.frameworks import Build, Release, load_framework
from stackbuild.compat.tables import table
from stackbuild.doctor.diagnosis import deductions, repairs
from stackbuild.doctor.diagnosis.rulebook import Rule
from stackbuild.doctor.diagnosis.setting import Setting, cudnn_release
from stackbuild.doctor.diagnosis.signs import Hit

_LIBRARIES = ("cuda", "cupti", "cudnn", "msvc", "library")
_CAPITALS = ("cublasLt", "cusparseLt", "nvJitLink", "nvToolsExt", "libGL", "libSM", "libX")


@dataclass(frozen=True)
class Advice:
    """Each public property is a name that a rule may put in braces."""

    rule: Rule
    hits: Sequence[Hit]
    setting: Setting
    loaded: Sequence[str]
    """The libraries that the log shows being opened."""

    def __getitem__(self, name: str) -> str:
        if repair := repairs.BY_NAME.get(name):
            return repair(self.setting)
        values = (hit.values[name] for hit in self.hits if name in hit.values)
        return str(next(values, None) or getattr(self, name))

    @cached_property
    def names(self) -> list[str]:
        found = (hit.values[key] for hit in self.hits for key in _LIBRARIES if key in hit.values)
        return list(dict.fromkeys(map(spelt, found)))

    @cached_property
    def release(self) -> Release | None:
        return deductions.likely_release(
            self.setting, [*self.names, *self.loaded], self.rule.pin, self._needed_cudnn
        )

    @property
    def framework(self) -> str:
        if not self.setting.framework:
            return "the framework"
        return (
            f"{load_framework(self.setting.framework).title} {self.setting.version or ''}".strip()
        )

    @property
    def libraries(self) -> str:
        return join_sorted(self.names) if self.names else "a library that it needs"

    @property
    def pin(self) -> str:
        """The facts may know a tighter limit for this release than the rule does."""
        own = self.rule.pin or ""
        if not (self.setting.framework and self.setting.version and self.release and "<" in own):
            return own
        breaks = load_framework(self.setting.framework).breaks_of(self.release)
        start = own.partition("<")[0] + "<"
        pins = [pin for known in breaks for pin in known.pip if pin.startswith(start)]
        return min([own, *pins], key=lambda pin: version_key(pin.removeprefix(start)))

    @property
    def install_pin(self) -> str:
        return f'Install a version that suits it:\npython -m pip install "{self.pin}"'

    @property
    def toolkits(self) -> str:
        """Which CUDA the missing names belong to, beside which one is there."""
        if not (wanted := deductions.toolkits_having([*self.names, *self._cudart])):
            return ""
        with_some = {toolkit for name in self.names for toolkit in toolkits_with(name)}
        present = [c for c in deductions.toolkits_having(self.loaded) if c not in with_some]
        has = self.setting.toolkit or (_span(present) if present else None)
        where = " It is installed, but not found." if has in wanted else f" The log shows {has}."
        return f" That takes CUDA {_span(wanted)}.{where if has else ''}"

    @property
    def install_cuda(self) -> str:
        wanted = deductions.toolkits_having([*self.names, *self._cudart])
        build = self._build
        toolkit = build.cuda if build else None
        if wanted and toolkit not in wanted:
            toolkit = wanted[-1]
        folder = repairs.folder(self.setting)
        if self.setting.toolkit in wanted:
            return f"Put CUDA {self.setting.toolkit}'s {folder}, and open a new shell."
        if self.setting.framework in ("torch", "jax") or not toolkit:
            return repairs.install_gpu_build(self.setting)
        if toolkit in table("cuda")["conda-forge"]["cuda"]:
            cudnn = f" cudnn={cudnn}" if (cudnn := repairs.cudnn_for(build)) else ""
            return repairs.from_conda(self.setting, f"cudatoolkit={toolkit}{cudnn}")
        if self.setting.framework == "tensorflow" and in_ranges(toolkit, "12.."):
            return repairs.install_gpu_build(self.setting)
        return f"Install CUDA {toolkit}, and put its {folder}."

    @property
    def cudnn_versions(self) -> str:
        found, needed = (cudnn_release(self[name]) for name in ("found", "needed"))
        return f"cuDNN {found} was loaded, and {self.framework} needs {needed}"

    @property
    def install_cudnn(self) -> str:
        version = self._needed_cudnn or (self.setting.version and repairs.cudnn_for(self._build))
        if (named := self._named_cudnn) and major(version or "") != named:
            version = named
        folder = repairs.folder(self.setting)
        if not version:
            return f"Install the right cuDNN, and put its {folder}."
        if self._is_before(min(table("cuda")["conda-forge"]["cudnn"], key=version_key)):
            return f"Install cuDNN {version} from NVIDIA's archive, and put its {folder}."
        return repairs.from_conda(self.setting, f'"cudnn>={version},<{int(major(version)) + 1}"')

    @property
    def predates_facts(self) -> bool:
        """Whether the libraries that it asks for are older than those of any known release."""
        if self.release or not self.setting.framework:
            return False
        first = load_framework(self.setting.framework).releases[0]
        if not ((build := deductions.gpu_build(self.setting, first)) and build.cuda):
            return False
        wanted = deductions.toolkits_having(self.names)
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
        return deductions.gpu_build(self.setting, self.release)

    @property
    def _cudart(self) -> list[str]:
        """It narrows the toolkits down, as other libraries keep a name over major versions."""
        built = deductions.built_for(self.setting)
        own = [soname("cudart", built)] if built and is_known_toolkit(built) else []
        return [name for name in self.loaded if "cudart" in name] or own

    @property
    def _needed_cudnn(self) -> str | None:
        hits = self.hits if self.rule.cause == "cudnn-mismatch" else ()
        needed = next((hit.values["needed"] for hit in hits if "needed" in hit.values), None)
        return needed and minor(cudnn_release(needed))


def spelt(library: str) -> str:
    """Signs are matched in lower case."""
    for word in _CAPITALS:
        library = library.replace(word.lower(), word)
    return library


def _span(toolkits: Sequence[str]) -> str:
    return toolkits[0] if len(toolkits) == 1 else f"{toolkits[0]} to {toolkits[-1]}"
