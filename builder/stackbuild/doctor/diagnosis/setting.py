"""What a log tells of the machine and the software that wrote it."""

import re
from collections import Counter
from dataclasses import dataclass

from stackbuild.compat.drivers import Driver, read_driver
from stackbuild.compat.gpus import UNNAMED, Gpu, find_gpu
from stackbuild.compat.host import read_smi
from stackbuild.compat.kernels import capability_of
from stackbuild.doctor.diagnosis.text import unwrapped

_SHORT = r"(\d\d?\.\d\d?)"
_RELEASE = r"(\d\d?\.\d\d?(?:\.\d\d?)?(?:\+(?:cpu|cu\d+|cuda\d+))?)"
_NAMES = {
    "tensorflow": r"(?:tensorflow(?:[-_](?:gpu|cpu|intel))?|tf)",
    "torch": r"(?:py)?torch",
    "jax": r"jax(?:lib)?",
    "onnxruntime": r"onnx ?runtime(?:[-_]gpu)?",
}
_VERSIONS = (
    r"\b{}[ .]_*version_*(?: \(.{{0,30}}\))?[:=\s*]+(?:tf ?)?v?",
    r"(?<![\w/\\-]){}(?:\[[\w,-]+\])?(?:==?|:? +|-|:)",
    r"\b{}\.__version__.{{0,200}}\n(?:.*\n){{0,4}}?'?",
    r"^name: {}\nversion: ",
)
_PYTHONS = (
    r"\bpython(?: version\s*)?[ :=-]*(?<!python)([23]\.\d\d?)\b",
    r"[/\\]python([23]\.\d\d?)[/\\]",
    r"[/\\]python(3\d\d?)(?:-32)?[/\\]",
    r"\b(?:your python: python=|cpython )(3\.\d\d?)",
    r"^(?:collecting|  downloading|  using cached).*-cp(3\d\d?)-",
)
_BUILT_FOR = (
    rf"cuda used to build pytorch: {_SHORT}",
    r"torch.{0,20}\d\+cu(\d{2,3})\b",
    rf"pytorch[ -].{{0,30}}py[\d.]+_cuda{_SHORT}",
    # From CUDA 11 on, these names tell only the major version.
    r"opened dynamic library (?:libcu(?:dart|blas)\.so\.|cu(?:dart|blas)64_)((?:9|10)\.?\d)\b",
)
_TOOLKITS = (
    rf"compilation tools, release {_SHORT}",
    rf"cuda runtime version: {_SHORT}",
    rf"\bcudatoolkit[ =]+{_SHORT}",
    rf"(?:/cuda-|\\cuda\\v){_SHORT}",
)
_CUDNNS = (
    r"loaded (?:runtime )?cudnn (?:library:|version) (\d[\d.]*\d)",
    r"\bcudnn(?:-cu\d\d| version:)?[ =]+(\d\d?\.\d[\d.]*)",
)
_DRIVERS = (
    r"(?:driver version|kernel reported version is|kernel module(?: for \w+)?) *:? +"
    r"(\d{3}\.\d{1,3}(?:\.\d{1,3})?)",
)
_CEILINGS = (r"too old \(found version (\d{4,5})\)",)
_CAPABILITIES = (
    r"with cuda capability sm_(\d{2,3})",
    r"\bsm_(\d{2,3}) is not compatible",
    rf"(?:compute ?capability|of cuda capability)(?: \(cc\))?:? {_SHORT}",
    r"major[:=] ?(\d\d?,? minor[:=] ?\d)",
    r"(?:support cc |gpu architecture '(?:compute|sm)_|value 'sm_)(\d\d?\.?\d)",
    r"(?:get_device_capability.{0,20}\n|capability: *)\((\d\d?, \d)\)",
)
_GPUS = (
    r"\b((?:geforce |quadro |tesla )?(?:rtx|gtx|gt) ?(?:a|pro )?\d{3,4}[md]?"
    r"(?: ?ti| ?super| ada| blackwell)?)\b",
    r"\b((?:tesla|quadro|titan|geforce|nvidia) (?:[a-z]{1,2}\d{1,4}[a-z]?|\d{3}mx?|xp?|v|rtx))\b",
    r"\b([ahv]100|h200|b200|[ah]800|k80)\b",
)
_SYSTEMS = {
    "WSL": r"microsoft-standard|/usr/lib/wsl|^os\b.*\bwsl"
    r"|(?<!use\s)\bwsl ?2\b|/mnt/c/|built without numa support",
    "macOS": r"\bmacos|\bdarwin\b|\.dylib\b|^(?!.*:/users).*[ \"]/users/\w+/|/opt/homebrew",
    "Linux": r"\.so\b|/lib/python\d|^os: (?:ubuntu|debian|centos)|linux-\d|\w@[\w-]+:[~/]",
    "Windows": r"\b[c-h]:\\|\.dll\b|\bwindows[ -]1[01]|winerror|win_amd64|\bwddm\b"
    r"|tensorflow[-_]intel|dll load failed|\\site-packages\\"
    r"|on win32|windows server|\bwin ?1[01]\b",
}


@dataclass(frozen=True)
class Setting:
    """None is for what the log does not tell."""

    framework: str | None = None
    version: str | None = None
    """With its local part, as in `1.9.0+cpu`."""
    python: str | None = None
    cuda: str | None = None
    """What the framework was built for."""
    toolkit: str | None = None
    """What is installed."""
    cudnn: str | None = None
    driver: Driver | None = None
    cuda_allowed: str | None = None
    gpu: Gpu | None = None
    kernels: tuple[str, ...] = ()
    """The capabilities that the build says it serves."""
    system: str | None = None


def read_setting(text: str) -> Setting:
    table = read_smi(text) if re.search(r"Driver Version *:|\(UUID", text) else None
    written = unwrapped(text)
    # A model's loader may name the release that trained it, before the one that runs.
    text = re.sub(r"trained with (\w+) \S+ yours is", r"\1", written.lower())
    framework = _framework(text)
    versions = [form.format(_NAMES[framework]) + _RELEASE for form in _VERSIONS if framework]
    system = next((name for name, sign in _SYSTEMS.items() if re.search(sign, text, re.M)), None)
    driver = table.host.driver if table else None
    if not driver and (number := _first(text, *_DRIVERS)):
        driver = read_driver(number, windows=system in ("Windows", "WSL") or None)
    python, built = _first(text, *_PYTHONS), _first(text, *_BUILT_FOR)
    listed = [gpu for gpu in table.host.gpus if gpu.capability] if table else []
    return Setting(
        framework=framework,
        version=_first(text, *versions),
        python=python and (python if "." in python else f"3.{python[1:]}"),
        cuda=built and _dotted(built),
        toolkit=_first(text, *_TOOLKITS),
        cudnn=(cudnn := _first(text, *_CUDNNS)) and cudnn_release(cudnn),
        driver=driver,
        cuda_allowed=(table and table.cuda) or _ceiling(text),
        gpu=_gpu(written, listed[0] if listed else None),
        kernels=_kernels(text),
        system=system,
    )


def cudnn_release(number: str) -> str:
    """cuDNN counts 7.6.5 as 7605, and 9.1.0 as 90100."""
    if "." in number or len(number) < 4:
        return number
    return f"{number[0]}.{int(number[1:-2])}.{int(number[-2:])}"


def _first(text: str, *patterns: str) -> str | None:
    matches = (re.search(pattern, text, re.MULTILINE) for pattern in patterns)
    return next((match[1] for match in matches if match), None)


def _dotted(digits: str) -> str:
    return capability_of(re.sub(r"\D", "", digits))


def _framework(text: str) -> str | None:
    """The one most spoken of. JAX logs from files under tensorflow/, so its name counts more."""
    counts = Counter({name: text.count(name) for name in _NAMES})
    counts["jax"] = 3 * len(re.findall(r"jax(?<!ajax)", text))
    counts["onnxruntime"] += text.count("executionprovider")
    counts["tensorflow"] += bool(re.search(r"\btf\.|dso_loader|gpu_device\.cc|keras", text))
    name, count = counts.most_common(1)[0]
    return name if count else None


def _ceiling(text: str) -> str | None:
    number = _first(text, *_CEILINGS)
    return number and f"{int(number) // 1000}.{int(number) % 1000 // 10}"


def _gpu(written: str, listed: Gpu | None) -> Gpu | None:
    name = _first(written, *(f"(?i){pattern}" for pattern in _GPUS))
    named = listed or (find_gpu(re.sub(r"(?i)(?<=\d)(?=ti|super)", " ", name)) if name else None)
    if not (stated := _first(written.lower(), *_CAPABILITIES)):
        return named
    # Of several GPUs, the one that is named first may not be the one that is complained of.
    fits = named and named.capability in (None, _dotted(stated))
    return Gpu(named.name if named and fits else UNNAMED.name, _dotted(stated))


def _kernels(text: str) -> tuple[str, ...]:
    if listed := _first(text, r"((?:sm_\d{2,3}a?[\s,']+){1,30}sm_\d{2,3})"):
        return tuple(map(capability_of, re.findall(r"\d+", listed)))
    span = re.search(rf"\({_SHORT}\) - \({_SHORT}\)", text)
    return span.groups() if span else tuple(re.findall(rf"- {_SHORT} which supports", text))
