"""The smoke test: runs the probes inside a stack and collects their checks."""

import json
import signal
from contextlib import suppress
from pathlib import Path

from stackbuild.compat.frameworks import find_framework
from stackbuild.image import places
from stackbuild.lock.model import Lock
from stackbuild.progress import Reporter
from stackbuild.runtime.launch import OURS
from stackbuild.runtime.protocol import Captured, Mount, Request, Runtime
from stackbuild.verify.check import Check
from stackbuild.workers import release_memory

TIMEOUT = 600
"""Seconds for each probe. An old framework on a new GPU spends minutes compiling its kernels."""
PROBES = Path(__file__).with_name("probes")

_LAST_LINES = 12
_START = f"import sys; sys.path.append({OURS!r}); from probes.harness import main; main()"
# -I keeps the user's packages and PYTHON* variables out, and -u saves output from a crash.
_PYTHON = (f"{places.SYSTEM_COMMANDS}/python", "-I", "-B", "-u", "-c", _START)


def smoke_test(runtime: Runtime, lock: Lock, reporter: Reporter) -> list[Check]:
    # Separate processes, so that libraries loaded by one cannot cover for the other.
    commands = {
        "system": ("/usr/bin/env", "-u", "LD_LIBRARY_PATH", *_PYTHON),
        "framework": _PYTHON,
    }
    checks = []
    release_memory()  # The framework is about to need it.
    with reporter.stage("test"):
        for probe, command in commands.items():
            request = Request(
                (*command, probe, json.dumps(expectations(lock))),
                mounts=(Mount(PROBES, f"{OURS}/probes"),),
            )
            checks += read_checks(probe, runtime.capture(request, TIMEOUT))
    return checks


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


def read_checks(probe: str, result: Captured) -> list[Check]:
    """A probe announces its checks and then reports each, so a gap shows where it stopped."""
    planned, checks = [probe], []
    for line in result.stdout.splitlines():
        with suppress(ValueError):  # A package's start-up code may print anything.
            match json.loads(line):
                case {"plan": list(names)}:
                    planned = names
                case {"name": name, "status": status, "detail": detail}:
                    checks.append(Check(name, status, detail))
    unreported = planned[len(checks) :]
    if not unreported and result.exit_code == 0:
        return checks
    interrupted, *unreached = unreported or [f"{probe} exit"]
    last_output = result.stderr.strip().splitlines()[-_LAST_LINES:] or ["(none)"]
    detail = "\n".join([f"The probe {_ending(result.exit_code)}. Its last output:", *last_output])
    return [
        *checks,
        Check(interrupted, "failed", detail),
        *(Check(name, "skipped", f"the probe stopped at {interrupted}") for name in unreached),
    ]


def _ending(exit_code: int | None) -> str:
    if exit_code is None:
        return f"did not finish in {TIMEOUT} s"
    if exit_code == 128 + signal.SIGILL:
        return "hit an instruction that this processor lacks, most likely AVX"
    if exit_code > 128:
        return f"was killed by signal {exit_code - 128}"
    return f"ended with exit code {exit_code}"
