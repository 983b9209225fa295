"""The stack that avoids a log's problem, and what a cause means inside a stack."""

import io
from dataclasses import replace

from stackbuild.compat import drivers
from stackbuild.compat.frameworks import load_framework
from stackbuild.compat.gpus import UNNAMED
from stackbuild.compat.host import Host
from stackbuild.doctor.diagnosis.advice import Advice
from stackbuild.doctor.diagnosis.diagnose import Diagnosis, diagnose
from stackbuild.doctor.diagnosis.setting import Setting
from stackbuild.doctor.replacement import Replacement, replacement
from stackbuild.model.finding import Cause, Finding

_AGAIN = "and build again."
_OWN_CUDA = (
    "`stackbuild audit STACK` shows what lacks it. Take out of the recipe whatever brings or wants "
    f"another CUDA, or leave out `cuda:` and `cudnn:`, {_AGAIN}"
)
_CHOOSE = "`stackbuild choose FRAMEWORK` picks a stack that suits this machine's GPU and driver."
# The causes that a stack avoids, and the fix where a recipe has brought one about all the same.
_IN_A_STACK: dict[Cause, str] = {
    "apt-key-rotated": f"Take NVIDIA's repository out of `run:`, {_AGAIN}",
    "base-image-missing": "Leave the Dockerfile's BASE at its default.",
    "compiler-missing": f"Add build-essential to `apt:`, or list the package in `conda:`, {_AGAIN}",
    "cpu-only-build": f"Take out `cuda: none` and whatever replaces the framework, {_AGAIN}",
    "cuda-library-hidden": _OWN_CUDA,
    "cuda-library-missing": _OWN_CUDA,
    "cuda-version-mismatch": _OWN_CUDA,
    "cudnn-mismatch": _OWN_CUDA,
    "cudnn-missing": _OWN_CUDA,
    "dependency-drift": f"In the recipe, pin the package to the framework's own time, {_AGAIN}",
    "dependency-missing": f"Add the package to the recipe's `pip:`, {_AGAIN}",
    "driver-too-old": f"Update NVIDIA's driver, and restart. Or keep it: {_CHOOSE}",
    "gpu-not-in-build": _CHOOSE,
    "gpu-too-new": _CHOOSE,
    "gpu-too-old": _CHOOSE,
    "msvc-runtime-missing": "A stack is Linux: take Windows' packages out of the recipe.",
    "package-unavailable": f"Correct the requirement, or give the recipe an `index:`, {_AGAIN}",
    "python-unsupported": f"Leave `python:` out of the recipe, or change it, {_AGAIN}",
    "system-library-missing": f"Add its Debian package to the recipe's `apt:`, {_AGAIN}",
    "system-too-old": f"Pin an older release of that package in the recipe, {_AGAIN}",
    "windows-gpu-unsupported": "Install the stack with `stackbuild wsl install STACK`.",
    "xla-toolchain-missing": f"Drop XLA_FLAGS from `env:`, or add cuda-nvcc to `conda:`, {_AGAIN}",
}


def avoiding_stack(diagnosis: Diagnosis) -> Replacement | None:
    """None where the first cause lies in the machine or in the program, which no stack changes."""
    setting, first = diagnosis.setting, next(iter(diagnosis.causes), None)
    if not (setting.framework and first and first.rule.cause in _IN_A_STACK):
        return None
    host = _host(setting)
    gpu = setting.gpu and setting.gpu.capability
    options = ["--gpu", gpu] if gpu else []
    options += ["--driver", host.driver.version] if host.driver else []
    version, why = _release(setting.framework, first)
    offer = replacement(
        setting.framework,
        version,
        host,
        python=None if first.rule.cause == "python-unsupported" else setting.python,
        windows=setting.system == "Windows",
        host_options=options,
    )
    return replace(offer, summary=f"{offer.summary} {why}".rstrip())


def _release(framework: str, advice: Advice) -> tuple[str | None, str]:
    """The one to offer, and why, unless it is the log's own."""
    if advice.rule.release and framework == "tensorflow":
        return advice.rule.release, "That release is the last to run such code."
    if advice.setting.version:
        return advice.setting.version, ""
    if advice.predates_facts:
        oldest = load_framework(framework).releases[0].version
        return oldest, "The log is of a still earlier release, which is not on offer."
    unknown = "The log does not say which release it ran"
    if advice.release:
        return advice.release.version, f"{unknown}."
    return None, f"{unknown}: for another, run `stackbuild choose {framework}==VERSION`."


def explained_in_stack(output: str) -> list[Finding]:
    """For a failed check or build step. Nothing in a stack is repaired in place."""
    diagnosis = diagnose(io.StringIO(output), {"system": "Linux"})
    pairs = zip(diagnosis.findings, diagnosis.causes, strict=True)
    return [replace(finding, fix=_in_stack(advice) or finding.fix) for finding, advice in pairs]


def _in_stack(advice: Advice) -> str | None:
    if advice.pin:
        return f"Add `{advice.pin}` to the recipe's `pip:`, {_AGAIN}"
    return _IN_A_STACK.get(advice.rule.cause)


def _host(setting: Setting) -> Host:
    if setting.system == "macOS":
        return Host()
    driver = setting.driver
    if (
        not driver
        and setting.cuda_allowed
        and (floor := drivers.toolkit_floor(setting.cuda_allowed))
    ):
        windows = setting.system in ("Windows", "WSL")
        driver = drivers.Driver(floor.windows if windows else floor.linux, windows)
    return Host((setting.gpu or UNNAMED,), driver)
