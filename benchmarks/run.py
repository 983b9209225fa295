"""Compares the overhead of `stackbuild run` with `docker run` of the same image.

Usage: python benchmarks/run.py [STACK [RUNTIME...]]

The command is `true`, so all of the time is overhead. CPU time leaves out Docker's engine.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 15
STACKBUILD = str(Path(sys.executable).with_name("stackbuild"))


def seconds(command, folder, stdout=None):
    """Runs a command, and returns its wall time and CPU time."""
    # Allow bytecode, as an installed program would have it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, check=True
    )
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def show(label, command, folder):
    seconds(command, folder)  # Unpacks the image, and warms the caches.
    walls, cpus = zip(*(seconds(command, folder) for _ in range(RUNS)), strict=True)
    figures = (statistics.median(walls), max(walls), statistics.median(cpus))
    print(f"| {label} | {' | '.join(f'{figure:.2f}' for figure in figures)} |", flush=True)


def main(stack="tf-2.8-cpu", *runtimes):
    print("| | median s | slowest s | CPU s |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for runtime in runtimes or ("sandbox", "docker"):
            command = [STACKBUILD, "run", stack, "--runtime", runtime, "true"]
            show(f"`stackbuild run`, {runtime}", command, folder)
            if runtime == "docker":
                loaded = json.loads(subprocess.check_output([STACKBUILD, "load", stack, "--json"]))
                peer = ["docker", "run", "--rm", "-i", "--network=host", "-v", f"{folder}:/work"]
                show("`docker run --rm`", [*peer, loaded["tag"], "true"], folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
