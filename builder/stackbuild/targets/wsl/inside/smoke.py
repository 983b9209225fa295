#!/usr/local/bin/python -IB
"""Check that this distro's stack is whole, and that it computes correctly on the CPU and GPU."""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional

Check = Dict[str, str]

OURS = "/usr/share/stackbuild"
TIMEOUT = 600
DRIVER_TIMEOUT = 60
GPU_TIMEOUT = 3600
"""A driver that has to compile the framework's kernels can take half an hour or more."""

_START = "import sys; sys.path.append({!r}); from probes.harness import main; main()"
_ON_GPU = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_CPP_MIN_LOG_LEVEL": "0",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--require-gpu", action="store_true", help="fail if no GPU was tested")
    # For a stack that setup-wsl.sh installed, where only its launcher leads the loader to CUDA.
    parser.add_argument("--folder", default=OURS, help=argparse.SUPPRESS)
    parser.add_argument("--launcher", help=argparse.SUPPRESS)
    options = parser.parse_args()
    expected = json.loads(Path(options.folder, "expected.json").read_bytes())
    expected.update(folder=options.folder, launcher=options.launcher)

    def shown(checks: List[Check]) -> List[Check]:
        for check in [] if options.json else checks:
            detail = check["detail"].replace("\n", "\n" + " " * 27)
            line = f"{check['status']:7}  {check['name']:16}  {detail}"
            print(line.encode("ascii", "backslashreplace").decode(), flush=True)
        return checks

    checks = shown(probe("system", expected)) + shown(on_cpu(expected))
    gpu = on_gpu(expected)
    checks += shown(insisting(gpu, checks) if options.require_gpu else gpu)
    statuses = [check["status"] for check in checks]
    if options.json:
        print(json.dumps({"name": expected["name"], "checks": checks}, indent=2))
    else:
        print(", ".join(f"{statuses.count(s)} {s}" for s in ("passed", "failed", "skipped")))
        if all(check["status"] == "skipped" for check in gpu):
            print("Nothing was tested on a GPU.")
    return int("failed" in statuses)


def on_cpu(expected: Dict[str, Any]) -> List[Check]:
    if expected["framework"] == "tensorflow" and expected["version"].startswith("1.13."):
        return probe("framework", expected, _ON_GPU)  # It imports only with a driver.
    # WSL's driver may abort when its GPUs are hidden, so an empty file hides the driver itself.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "libcuda.so.1").touch()
        return probe("framework", expected, {"LD_LIBRARY_PATH": folder, "JAX_PLATFORMS": "cpu"})


def on_gpu(expected: Dict[str, Any]) -> List[Check]:
    sys.path.append(expected["folder"])
    driver, gpu = (importlib.import_module("probes." + name) for name in ("driver", "gpu"))
    absent = why_no_gpu(expected)
    if absent:
        return [result(name, "skipped", absent) for name in (driver.CHECK, *gpu.CHECKS)]
    answer = probe("driver", expected, timeout=DRIVER_TIMEOUT)[-1]
    if answer["status"] == "passed":
        answer = judged(json.loads(answer["detail"]), driver.CHECK, expected["cuda"])
    if answer["status"] != "passed":
        return [answer, *(result(n, "skipped", "the driver cannot be used") for n in gpu.CHECKS)]
    return [answer, *probe("gpu", expected, _ON_GPU, GPU_TIMEOUT)]


def why_no_gpu(expected: Dict[str, Any]) -> Optional[str]:
    if not expected["cuda"]:
        return "this is a CPU stack"
    if not Path("/dev/dxg").exists():
        return "WSL offers no GPU: there is no /dev/dxg, as in WSL 1"
    if not Path("/usr/lib/wsl/lib/libcuda.so.1").exists():
        return "Windows has no NVIDIA driver that serves WSL"
    return None


def judged(offer: Dict[str, Any], name: str, cuda: str) -> Check:
    found = "{name}, capability {capability}, driver {0} (up to CUDA {cuda})".format(
        offer["driver"] or "of unknown version", **offer
    )
    offered, needed = ([int(n) for n in each.split(".")[:2]] for each in (offer["cuda"], cuda))
    # From CUDA 11, the first driver of a major version runs all its toolkits.
    if offered >= (needed[:1] if needed[0] >= 11 else needed):
        return result(name, "passed", found)
    advice = f"That is too old for CUDA {cuda}. Update NVIDIA's driver in Windows."
    return result(name, "failed", f"{found}\n{advice}")


def insisting(gpu: List[Check], others: List[Check]) -> List[Check]:
    """Skips become failures, except for what the framework cannot do on the CPU either."""
    excused = {"gpu " + check["name"] for check in others if check["status"] == "skipped"}
    return [
        result(check["name"], "failed", "a GPU is required: " + check["detail"])
        if check["status"] == "skipped" and check["name"] not in excused
        else check
        for check in gpu
    ]


def probe(
    name: str,
    expected: Dict[str, Any],
    env: Optional[Dict[str, str]] = None,
    timeout: int = TIMEOUT,
) -> List[Check]:
    """A probe announces its checks and then reports each, so a gap shows where it stopped."""
    program, start = expected["launcher"] or sys.executable, _START.format(expected["folder"])
    python = [program, "-I", "-B", "-u", "-c", start, name, json.dumps(expected)]
    inherited = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
    run = subprocess.run(
        ["/usr/bin/timeout", "--foreground", "--kill-after=10", str(timeout), *python],
        env={**inherited, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    )
    lines = run.stdout.splitlines()
    reports = [json.loads(line) for line in lines if line.startswith(('{"plan"', '{"name"'))]
    planned, checks = (reports[0]["plan"], reports[1:]) if reports else ([name], [])
    for check in checks:
        if check["status"] == "failed":
            check["detail"] += last_output(run.stderr, check["name"])
    unreported = planned[len(checks) :]
    if not unreported and run.returncode == 0:
        return checks
    stopped, *unreached = unreported or [name + " exit"]
    ending = f"ran over {timeout} s" if run.returncode == 124 else f"ended with {run.returncode}"
    return [
        *checks,
        result(stopped, "failed", f"The probe {ending}.{last_output(run.stderr, stopped)}"),
        *(result(each, "skipped", f"the probe stopped at {stopped}") for each in unreached),
    ]


def last_output(stderr: str, check: str) -> str:
    mark = "stackbuild checks: "
    output = stderr.rpartition(f"{mark}{check}\n")[2].partition(mark)[0]
    lines = [line for line in output.splitlines() if line.strip()][-12:]
    return "\n".join(["", "Its last output:", *lines]) if lines else ""


def result(name: str, status: str, detail: str) -> Check:
    return {"name": name, "status": status, "detail": detail}


if __name__ == "__main__":
    sys.exit(main())
