"""Runs a probe and reads its checks."""

import json
import signal
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from stackbuild.compat.frameworks import find_framework
from stackbuild.model import places
from stackbuild.model.check import Check
from stackbuild.model.lock import Lock
from stackbuild.runtime.gpus import NONE
from stackbuild.runtime.protocol import Captured, Mount, RunRequest, Runtime
from stackbuild.runtime.sharing import MOUNT_ROOT
from stackbuild.verify.probes.harness import CHECK_MARK

TIMEOUT = 600
"""Seconds for a probe."""
PROBES = Path(__file__).with_name("probes")

_LAST_LINES = 12
_ILLEGAL_INSTRUCTION = (128 + signal.SIGILL, 0xC000001D)  # The second is Windows' status.
_START = f"import sys; sys.path.append({MOUNT_ROOT!r}); from probes.harness import main; main()"
# -I keeps the user's packages and PYTHON* variables out, and -u saves output from a crash.
_PYTHON = (f"{places.SYSTEM_COMMANDS}/python", "-I", "-B", "-u", "-c", _START)


@dataclass(frozen=True)
class Subject:
    """The build of a framework that is under test."""

    framework: str
    version: str
    cuda: str | None
    """None for a CPU build, and for a CUDA build that does not tell its version."""
    cudnn: str | None


class Prober(ABC):
    """Runs each probe in a new process, so that one's libraries cannot hide another's faults."""

    noun: ClassVar[str]
    """What messages call the thing that is tested."""
    subject: Subject

    def run(
        self,
        probe: str,
        *,
        gpus: str = NONE,
        env: Mapping[str, str] | None = None,
        timeout: int = TIMEOUT,
    ) -> list[Check]:
        return read_checks(probe, self._capture(probe, gpus, env or {}, timeout), timeout)

    @abstractmethod
    def gpu_problem(self, gpus: str) -> str | None:
        """Returns the reason why the GPU checks cannot run, or None if they can."""

    @abstractmethod
    def _capture(self, probe: str, gpus: str, env: Mapping[str, str], timeout: int) -> Captured:
        """Runs the probe's process and returns its output."""


class StackProber(Prober):
    """Runs the probes inside a stack, and compares what they find with its lock."""

    noun = "stack"

    def __init__(self, runtime: Runtime, lock: Lock) -> None:
        self.subject = Subject(lock.framework, lock.version, lock.cuda, lock.cudnn)
        self._runtime = runtime
        self._expected = json.dumps(expectations(lock))

    def gpu_problem(self, gpus: str) -> str | None:
        return self._runtime.gpu_problem(gpus) if self.subject.cuda else "this is a CPU stack"

    def _capture(self, probe: str, gpus: str, env: Mapping[str, str], timeout: int) -> Captured:
        # The system probe checks that the libraries load with no help from a variable.
        prefix = ("/usr/bin/env", "-u", "LD_LIBRARY_PATH") if probe == "system" else ()
        command = (*prefix, *_PYTHON, probe, self._expected)
        mounts = (Mount(PROBES, f"{MOUNT_ROOT}/probes"),)
        return self._runtime.capture(
            RunRequest(command, mounts=mounts, env=env, gpus=gpus), timeout
        )


def expectations(lock: Lock) -> dict[str, object]:
    """The part of the lock that the probes hold the stack to."""
    known = find_framework(lock.framework)
    return {
        "python": lock.python,
        "framework": lock.framework,
        "distributions": known.distributions if known else [lock.distribution],
        "companions": [f.name for f in lock.packages if known and f.name in known.companions],
        "version": lock.version,
        "cuda": lock.cuda,
        "cudnn": lock.cudnn,
        "libraries": lock.libraries,
        "conda": {file.name: file.version for file in lock.conda},
        "wheels": {file.name: file.version for file in lock.wheels},
        "has_run_steps": bool(lock.run),
    }


def standalone_files(lock: Lock) -> dict[str, str]:
    """What a distro's own smoke test reads. As text, which undoes a Windows checkout's CRLF."""
    files = {"expected.json": json.dumps({"name": lock.name, **expectations(lock)})}
    probes = sorted(PROBES.glob("*.py"), key=lambda path: path.name)
    return files | {f"probes/{path.name}": path.read_text(encoding="utf-8") for path in probes}


def read_checks(probe: str, result: Captured, timeout: int) -> list[Check]:
    """A probe announces its checks and then reports each, so a gap shows where it stopped."""
    planned, checks = [probe], []
    for line in result.stdout.splitlines():
        with suppress(ValueError, RecursionError):  # A package's start-up code may print anything.
            match json.loads(line):
                case {"plan": list(names)}:
                    planned = names
                case {"name": str(name), "status": status, "detail": str(detail)}:
                    # A framework's exception is often vague where its log names the cause.
                    if status == "failed" and (output := _output_of(name, result.stderr)):
                        detail += f"\nIts last output:\n{output}"
                    checks.append(Check(name, status, detail))
    unreported = planned[len(checks) :]
    if not unreported and result.exit_code == 0:
        return checks
    interrupted, *unreached = unreported or [f"{probe} exit"]
    ending, output = _ending(result.exit_code, timeout), _last_lines(result.stderr) or "(none)"
    return [
        *checks,
        Check(interrupted, "failed", f"The probe {ending}. Its last output:\n{output}"),
        *(Check(name, "skipped", f"the probe stopped at {interrupted}") for name in unreached),
    ]


def _output_of(check: str, stderr: str) -> str:
    return _last_lines(stderr.partition(f"{CHECK_MARK}{check}\n")[2].partition(CHECK_MARK)[0])


def _last_lines(output: str) -> str:
    lines = (line.partition(CHECK_MARK)[0] for line in output.splitlines())
    return "\n".join([line for line in lines if line.strip()][-_LAST_LINES:])


def _ending(exit_code: int | None, timeout: int) -> str:
    if exit_code is None:
        return f"did not finish in {timeout} s"
    if exit_code in _ILLEGAL_INSTRUCTION:
        return "hit an instruction that this processor lacks, most likely AVX"
    if exit_code > 255:
        return f"crashed with status 0x{exit_code:X}"
    if exit_code > 128:
        return f"was killed by signal {exit_code - 128}"
    return f"ended with exit code {exit_code}"
