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
from stackbuild.doctor.environment import dependencies, libraries
from stackbuild.doctor.environment.builds import check_build, check_gpus, cuda_packages
from stackbuild.doctor.environment.install import EnvPackages, Install, read_install, read_packages
from stackbuild.doctor.environment.interpreter import (
    ImportResult,
    Interpreter,
    find_interpreter,
    try_import,
)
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
    """Examines each framework there. `is_here` says that `host` is this machine."""
    python = find_interpreter(given, framework_names())
    packages = read_packages(python)
    installs = [read_install(load_framework(name), packages) for name in python.modules]
    signs = [] if any(one.for_gpu for one in installs) else cuda_packages(packages)
    frameworks = []
    for install in installs:
        with reporter.task(f"Importing {install.title}", None):
            attempt = try_import(python, install.framework.name)
        frameworks.append(examine(install, attempt, packages, host, signs, is_here=is_here))
    return Environment(python, frameworks)


def examine(
    install: Install,
    attempt: ImportResult,
    packages: EnvPackages,
    host: Host,
    signs: list[str],
    *,
    is_here: bool,
) -> FrameworkReport:
    needs = read_needs(install, packages.python)
    found = search(needs, packages.python)
    drift = [
        *dependencies.check_missing(install, packages, attempt),
        *dependencies.check_versions(install, packages, attempt),
    ]
    # What the framework has shown that it can load outweighs our model of the loader.
    if attempt.gpus or (attempt.imported and install.framework.name == "torch"):
        found = [library for library in found if library.found]
    of_libraries = [
        *libraries.check_cuda(install, found, packages),
        *libraries.check_copies(install, found, packages),
    ]
    of_build = [
        *check_build(install, packages, host, signs),
        *check_gpus(install, needs.binaries, host),
    ]
    findings = [*of_build, *of_libraries, *drift]
    if not attempt.imported:
        findings = [*libraries.check_visual_cpp(install, found), *findings]
        findings = _after_failure(install, attempt, packages, findings)
    elif is_here and not (of_build or of_libraries):
        findings = [*_missed_gpu(install, attempt, host), *findings]
    return FrameworkReport(install, attempt, found, findings)


def _after_failure(
    install: Install, attempt: ImportResult, packages: EnvPackages, findings: Sequence[Finding]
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
    if cause := _diagnose_output(install, attempt, packages):
        return [cause, *ordered]
    unexplained = Finding(
        "import-failed",
        f"Importing {install.title} {attempt.ending or 'ended early'}, and the cause is unknown.",
        _last_lines(attempt.output),
        "Install it again, or use a stack.",
    )
    return [unexplained, *ordered]


def _diagnose_output(
    install: Install, attempt: ImportResult, packages: EnvPackages
) -> Finding | None:
    """Returns the first fatal cause in the output. Warnings do not stop an import."""
    given = {"framework": install.framework.name, "version": install.version}
    given["python"] = minor(packages.python.version)
    diagnosis = diagnose(io.StringIO(attempt.output), given)
    for finding, cause in zip(diagnosis.findings, diagnosis.causes, strict=True):
        if cause.rule.weight in ("fatal", "symptom"):
            fix = re.sub(r"python -m pip (\w+)", lambda pip: packages.pip(pip[1]), finding.fix)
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
