"""Suggests a stack that avoids a log's problem, and words the fixes for inside a stack."""

import io
from dataclasses import replace

from stackbuild.compat import drivers
from stackbuild.compat.frameworks import load_framework
from stackbuild.compat.gpus import UNNAMED
from stackbuild.compat.host import Host
from stackbuild.doctor.diagnosis.advice import Advice
from stackbuild.doctor.diagnosis.context import LogContext
from stackbuild.doctor.diagnosis.diagnose import Diagnosis, diagnose
from stackbuild.doctor.replacement import Replacement, find_replacement
from stackbuild.model.finding import Cause, Finding

_AGAIN = "and build again."
_OWN_CUDA = (
    "`stackbuild audit STACK` shows what needs it. Remove from the recipe whatever needs "
    f"another CUDA, or leave out `cuda:` and `cudnn:`, {_AGAIN}"
)
_CHOOSE = "`stackbuild choose FRAMEWORK` picks a stack that suits this machine's GPU and driver."
# The causes that a stack avoids, each with its fix for when a recipe causes it anyway.
_STACK_FIXES: dict[Cause, str] = {
    "apt-key-rotated": f"Remove NVIDIA's repository from `run:`, {_AGAIN}",
    "base-image-missing": "Leave the Dockerfile's BASE at its default.",
    "compiler-missing": f"Add `nvcc: true` for CUDA code, or else g++ to `apt:`, {_AGAIN}",
    "cpu-only-build": f"Remove `cuda: none` and whatever replaces the framework, {_AGAIN}",
    "cuda-library-hidden": _OWN_CUDA,
    "cuda-library-missing": _OWN_CUDA,
    "cuda-version-mismatch": _OWN_CUDA,
    "cudnn-mismatch": _OWN_CUDA,
    "cudnn-missing": _OWN_CUDA,
    "dependency-drift": f"In the recipe, pin a version as old as the framework, {_AGAIN}",
    "dependency-missing": f"Add the package to the recipe's `pip:`, {_AGAIN}",
    "driver-too-old": f"Update NVIDIA's driver, and restart. Or keep it: {_CHOOSE}",
    "gpu-not-in-build": _CHOOSE,
    "gpu-too-new": _CHOOSE,
    "gpu-too-old": _CHOOSE,
    "msvc-runtime-missing": "A stack is Linux: remove Windows packages from the recipe.",
    "package-unavailable": f"Correct the requirement, or give the recipe an `index:`, {_AGAIN}",
    "python-unsupported": f"Leave `python:` out of the recipe, or change it, {_AGAIN}",
    "system-library-missing": f"Add its Debian package to the recipe's `apt:`, {_AGAIN}",
    "system-too-old": f"Pin an older release of that package in the recipe, {_AGAIN}",
    "windows-gpu-unsupported": "Install the stack with `stackbuild wsl install STACK`.",
    "xla-toolchain-missing": f"Drop XLA_FLAGS from `env:`, run `stackbuild lock`, {_AGAIN}",
}


def suggest_stack(diagnosis: Diagnosis) -> Replacement | None:
    """Returns a stack that avoids the first cause, unless the machine or program is at fault."""
    context, first = diagnosis.context, next(iter(diagnosis.causes), None)
    if not (context.framework and first and first.rule.cause in _STACK_FIXES):
        return None
    host = _host(context)
    gpu = context.gpu and context.gpu.capability
    options = ["--gpu", gpu] if gpu else []
    options += ["--driver", host.driver.version] if host.driver else []
    version, why = _release(context.framework, first)
    suggestion = find_replacement(
        context.framework,
        version,
        host,
        python=None if first.rule.cause == "python-unsupported" else context.python,
        windows=context.system == "Windows",
        host_options=options,
    )
    return replace(suggestion, summary=f"{suggestion.summary} {why}".rstrip())


def _release(framework: str, advice: Advice) -> tuple[str | None, str]:
    """Returns the release to suggest, with a reason if it is not the log's own."""
    if advice.rule.release and framework == "tensorflow":
        return advice.rule.release, "That release is the last to run such code."
    if advice.context.version:
        return advice.context.version, ""
    if advice.predates_facts:
        oldest = load_framework(framework).releases[0].version
        return oldest, "The log is from an even older release, which is not supported."
    unknown = "The log does not say which release it ran"
    if advice.release:
        return advice.release.version, f"{unknown}."
    return None, f"{unknown}: for another, run `stackbuild choose {framework}==VERSION`."


def explain_in_stack(output: str) -> list[Finding]:
    """Returns the causes of a failed check or build step, with fixes that edit the recipe."""
    diagnosis = diagnose(io.StringIO(output), {"system": "Linux"})
    return [replace(advice.finding, fix=_in_stack(advice)) for advice in diagnosis.causes]


def _in_stack(advice: Advice) -> str:
    if advice.pin:
        return f"Add `{advice.pin}` to the recipe's `pip:`, {_AGAIN}"
    return _STACK_FIXES.get(advice.rule.cause, advice.finding.fix)


def _host(context: LogContext) -> Host:
    if context.system == "macOS":
        return Host()
    driver = context.driver
    if not driver and (floor := drivers.toolkit_floor(context.cuda_allowed or "")):
        windows = context.system in ("Windows", "WSL")
        driver = drivers.Driver(floor.windows if windows else floor.linux, windows)
    return Host((context.gpu or UNNAMED,), driver)
