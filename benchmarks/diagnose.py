"""Measures `diagnose` on logs of 100 MB, and a grep for four phrases for comparison.

Usage: python benchmarks/diagnose.py

Each log has one error in its middle, which must be found. Plain `doctor` is timed too.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZE = 100_000_000
STACKBUILD = str(Path(sys.executable).with_name("stackbuild"))
ERROR = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB "
LINES = {
    "training": "2025-03-01 10:00:00 INFO step {0} loss {1:.5f} on cuda:0, saved run/{0:x}.pt\n",
    "one line": "step {0} loss {1:.5f} accuracy {1:.3f} ",
    "progress bar": "\r\x1b[32m{0}/90000\x1b[0m ━━━━━━━━━━━━ 3ms/step - loss: {1:.4f}",
    "warnings": "[rank0]: W{0} Could not load dynamic library 'libnvinfer.so.7'; dlerror: "
    "libnvinfer.so.7: cannot open shared object file: No such file or directory {1}\n",
}


def write(path, line):
    numbers = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as log:
        for size, last in ((SIZE // 2, ERROR), (SIZE, "")):
            while log.tell() < size:
                log.writelines(
                    line.format(numbers.getrandbits(20), numbers.random()) for _ in range(1000)
                )
            log.write(last)


def measure(*command):
    """Returns a command's output, and its wall time, CPU time and peak MB as table cells."""
    # Allow bytecode, as an installed program would have it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return output, f"{wall:.2f} | {cpu:.2f} | {usage.ru_maxrss / 1024:.0f}"


def main():
    print(
        "| | wall s | CPU s | peak MB | grep: wall s | CPU s | peak MB |\n|---" + "|--:" * 6 + "|"
    )
    measure(STACKBUILD, "doctor")
    print(f"| `doctor` | {measure(STACKBUILD, 'doctor')[1]} | | | |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.txt")
        for name, line in LINES.items():
            write(log, line)
            output, ours = measure(STACKBUILD, "diagnose", log, "--json")
            assert json.loads(output)["findings"][0]["cause"] == "out-of-memory"
            _, peer = measure("grep", "-ciE", "out of memory|cudnn|driver|no kernel image", log)
            print(f"| {name} | {ours} | {peer} |", flush=True)


if __name__ == "__main__":
    main()
