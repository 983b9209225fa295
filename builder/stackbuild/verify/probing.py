"""Runs a probe inside a stack and reads its checks."""

import json
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stackbuild.compat.frameworks import find_framework
from stackbuild.image import places
from stackbuild.lock.model import Lock
from stackbuild.runtime.protocol import Captured, Mount, Request, Runtime
from stackbuild.runtime.sharing import OURS
from stackbuild.verify.check import Check
from stackbuild.verify.probes.harness import CHECK_MARK

TIMEOUT = 600
"""Seconds for a probe."""
PROBES = Path(__file__).with_name("probes")

_LAST_LINES = 12
_START = f"import sys; sys.path.append({OURS!r}); from probes.harness import main; main()"
# -I keeps the user's packages and PYTHON* variables out, and -u saves output from a crash.
_PYTHON = (f"{places.SYSTEM_COMMANDS}/python", "-I", "-B", "-u", "-c", _START)


@dataclass(frozen=True)
class Prober:
    """Each probe is a process, so that libraries loaded by one cannot cover for another."""

    runtime: Runtime
    lock: Lock

    def run(
        self,
        probe: str,
        *,
        prefix: Sequence[str] = (),
        gpus: str = "none",
        env: Mapping[str, str] | None = None,
        timeout: int = TIMEOUT,
    ) -> list[Check]:
        request = Request(
            (*prefix, *_PYTHON, probe, json.dumps(expectations(self.lock))),
            mounts=(Mount(PROBES, f"{OURS}/probes"),),
            env=env or {},
            gpus=gpus,
        )
        return read_checks(probe, self.runtime.capture(request, timeout), timeout)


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
    if exit_code == 128 + signal.SIGILL:
        return "hit an instruction that this processor lacks, most likely AVX"
    if exit_code > 128:
        return f"was killed by signal {exit_code - 128}"
    return f"ended with exit code {exit_code}"
