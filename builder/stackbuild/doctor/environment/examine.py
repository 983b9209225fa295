"""Collects the findings for an environment, with each root cause before its effects."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.base.progress import Reporter
from stackbuild.base.versions import minor
from stackbuild.compat.frameworks import framework_names, load_framework
from stackbuild.compat.host import Host
from stackbuild.doctor.diagnosis.diagnose import diagnose
from stackbuild.doctor.environment.builds import check_build, check_gpus, cuda_packages
from stackbuild.doctor.environment.dependencies import check_missing, check_versions
from stackbuild.doctor.environment.install import Install, read_install, read_packages
from stackbuild.doctor.environment.interpreter import (
    ImportResult,
    Interpreter,
    find_interpreter,
    try_import,
)
from stackbuild.doctor.environment.libraries import check_copies, check_cuda, check_visual_cpp
from stackbuild.doctor.environment.search import Library, read_needs, search
from stackbuild.model.finding import Finding

_QUOTED_LINES = 6


@dataclass(frozen=True)
class FrameworkReport:
    install: Install
    attempt: ImportResult
    libraries: Sequence[Library]
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Environment:
    python: Interpreter
    frameworks: Sequence[FrameworkReport]


def examine_environment(
    given: Path, host: Host, reporter: Reporter, *, is_here: bool
) -> Environment:
    """Examines each framework of the `given` Python. `is_here` says that `host` is this machine."""
    python = find_interpreter(given, framework_names())
    packages = read_packages(python)
    installs = [read_install(load_framework(name), packages) for name in python.modules]
    idle_cuda = [] if any(one.for_gpu for one in installs) else cuda_packages(packages)
    frameworks = []
    for install in installs:
        with reporter.task(f"Importing {install.title}", None):
            attempt = try_import(python, install.framework.name)
        frameworks.append(examine(install, attempt, host, idle_cuda, is_here=is_here))
    return Environment(python, frameworks)


def examine(
    install: Install, attempt: ImportResult, host: Host, idle_cuda: list[str], *, is_here: bool
) -> FrameworkReport:
    needs = read_needs(install)
    found = search(needs, install.env.python)
    drift = [*check_missing(install, attempt), *check_versions(install, attempt)]
    # What the framework has shown that it can load outweighs our model of the loader.
    if attempt.gpus or (attempt.imported and install.framework.name == "torch"):
        found = [library for library in found if library.found]
    of_libraries = [*check_cuda(install, found), *check_copies(install, found)]
    of_build = [*check_build(install, host, idle_cuda), *check_gpus(install, needs.binaries, host)]
    findings = [*of_build, *of_libraries, *drift]
    if not attempt.imported:
        findings = [*check_visual_cpp(install, found), *findings]
        findings = _after_failure(install, attempt, findings)
    elif is_here and not (of_build or of_libraries):
        findings = [*_missed_gpu(install, attempt, host), *findings]
    return FrameworkReport(install, attempt, found, findings)


def _after_failure(
    install: Install, attempt: ImportResult, findings: Sequence[Finding]
) -> list[Finding]:
    """Puts first a finding that the import's output confirms, or else diagnoses that output."""
    # TensorFlow warns of each library that it lacks, and then imports all the same.
    lines = (line for line in attempt.output.lower().splitlines() if "dlerror" not in line)
    output = "\n".join(lines).replace("-", "_")
    # Windows does not say which DLL it lacks.
    lacks_dll = any(sign in output for sign in ("dll load failed", "winerror 126"))

    def explains(finding: Finding) -> bool:
        match finding.cause:
            case "msvc-runtime-missing" | "dependency-missing":
                return True
            case "cuda-library-hidden":
                return "undefined symbol" in output or "winerror 127" in output
            case "cuda-library-missing" | "cudnn-missing" if lacks_dll:
                return install.framework.name == "torch"
        return any(name.lower().replace("-", "_") in output for name in finding.names)

    ordered = sorted(findings, key=lambda finding: not explains(finding))
    if ordered and explains(ordered[0]):
        return ordered
    if cause := _diagnose_output(install, attempt):
        return [cause, *ordered]
    unexplained = Finding(
        "import-failed",
        f"Importing {install.title} {attempt.ending or 'ended early'}, and the cause is unknown.",
        _last_lines(attempt.output),
        "Install it again, or use a stack.",
    )
    return [unexplained, *ordered]


def _diagnose_output(install: Install, attempt: ImportResult) -> Finding | None:
    """Returns the first fatal cause in the output. Warnings do not stop an import."""
    given = {"framework": install.framework.name, "version": install.version}
    given["python"] = minor(install.env.python.version)
    for cause in diagnose(io.StringIO(attempt.output), given).causes:
        if cause.rule.weight in ("fatal", "symptom"):
            finding = cause.finding
            fix = re.sub(r"python -m pip (\w+)", lambda pip: install.env.pip(pip[1]), finding.fix)
            return replace(finding, fix=fix)
    return None


def _missed_gpu(install: Install, attempt: ImportResult, host: Host) -> Iterator[Finding]:
    has_failed = attempt.gpus == 0 or (attempt.gpus is None and attempt.ending)
    if install.for_gpu and host.gpus and host.driver and has_failed:
        yield Finding(
            "gpu-unavailable",
            f"{install.title} has all its libraries, but finds no GPU.",
            _last_lines(attempt.output),
            "Unset CUDA_VISIBLE_DEVICES if it is set. Otherwise restart the machine.",
        )


def _last_lines(output: str) -> str:
    lines = [line[:300] for line in output.splitlines() if line.strip()]
    return "\n".join(lines[-_QUOTED_LINES:]) or "It printed nothing."
