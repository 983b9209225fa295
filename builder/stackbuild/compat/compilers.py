"""Decides which compilers suit a stack, and which GPUs they compile for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from stackbuild.base.errors import InputError
from stackbuild.base.versions import in_ranges, major, version_key
from stackbuild.compat.kernels import Kernels, capability_of
from stackbuild.compat.tables import table
from stackbuild.model.lock import LockedFile


@dataclass(frozen=True)
class Nvcc:
    """Where the nvcc for some toolkits comes from. With no `debian` file, it is conda-forge's."""

    gcc: str
    gpus: Sequence[str]
    debian: LockedFile | None
    wheels: Sequence[str]
    conda: Sequence[str]

    @property
    def apt(self) -> tuple[str, ...]:
        return f"g++-{self.gcc}", *BUILD_TOOLS


@dataclass(frozen=True)
class Package:
    """What a source package needs in order to compile, beyond what it declares."""

    variables: Mapping[str, str] = field(default_factory=dict)
    """Set when nvcc is used. `{numbers}` stands for GPUs as `80,86`, and `{majors}` as `80;90`."""
    oldest_gpu: str = "0.0"
    memory: int = 3
    """The gigabytes that one compiler process may take."""
    exact_nvcc: bool = False
    """True if nvcc must have the framework's minor version of CUDA."""
    conda: str | None = None
    """Its name on conda-forge, whose builds suit conda-forge's builds of the framework."""


BUILD_TOOLS = ("make", "ninja-build")


def nvcc_for(cuda: str | None) -> Nvcc | None:
    for row in table("compilers")["nvcc"]:
        if cuda and in_ranges(cuda, row["cuda"]):
            debian = LockedFile("debian", **row["debian"]) if "debian" in row else None
            wheels, conda = row.get("wheels", ()), row.get("conda", ())
            return Nvcc(row["gcc"], row["gpus"].split(), debian, wheels, conda)
    return None


def package_facts(name: str) -> Package:
    return Package(**table("compilers")["packages"].get(name, {}))


def compiles_at_run_time(framework: str, version: str) -> bool:
    return in_ranges(
        version, table("compilers")["frameworks"].get(framework, {}).get("compiles", "")
    )


def framework_headers(framework: str) -> Sequence[str]:
    return list(table("compilers")["frameworks"].get(framework, {}).get("headers", ()))


def target_gpus(wanted: Sequence[str], cuda: str | None, kernels: Kernels) -> tuple[str, ...]:
    """Returns the capabilities to compile for, so that the code runs on the `wanted` GPUs.

    With none wanted, they are those of the framework's own `kernels`. None is newer than those,
    because a framework's build helpers refuse a GPU that came after them.
    """
    if not (nvcc := nvcc_for(cuda)):
        return tuple(wanted) if cuda else ()
    own = {capability_of(name) for name in (*kernels.sass, *kernels.ptx)} or set(nvcc.gpus)
    known = [gpu for gpu in nvcc.gpus if version_key(gpu) <= max(map(version_key, own))]
    if not wanted:
        return tuple(gpu for gpu in known if gpu in own)
    targets = set()
    for gpu in wanted:
        if not (older := [each for each in known if version_key(each) <= version_key(gpu)]):
            raise InputError(
                "incompatible-gpu",
                f"`gpus:` has a GPU of capability {gpu}, and CUDA {cuda} starts at {known[0]}.",
                f"Leave it out, or find another stack: `stackbuild choose FRAMEWORK --gpu {gpu}`.",
            )
        targets.add(older[-1])
    return tuple(sorted(targets, key=version_key))


def gpu_variables(gpus: Sequence[str]) -> dict[str, str]:
    """Tells PyTorch and CMake what to compile for. The newest GPU's PTX serves later ones."""
    return {
        "FORCE_CUDA": "1",  # Most packages otherwise leave their GPU code out if they see no GPU.
        "TORCH_CUDA_ARCH_LIST": ";".join(gpus) + "+PTX",
        "CUDAARCHS": "-real;".join(_numbers(gpus)),
    }


def package_variables(package: Package, gpus: Sequence[str]) -> dict[str, str]:
    majors = ";".join(dict.fromkeys(f"{major(gpu)}0" for gpu in gpus))
    spellings = {"numbers": ",".join(_numbers(gpus)), "majors": majors}
    own = {name: value.format(**spellings) for name, value in package.variables.items()}
    return gpu_variables(gpus) | own


def _numbers(gpus: Iterable[str]) -> list[str]:
    return [gpu.replace(".", "") for gpu in gpus]
