"""Time and peak memory of a cold and a warm build, by stage, beside the same stack made by hand.

Usage: python benchmarks/build.py [STACK]

Memory is the proportional set size summed over a command's processes, sampled ten times a second.
"""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from stackbuild.lock.file import read_lock
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.progress import Reporter
from stackbuild.recipe.read import find_recipe
from stackbuild.settings import Settings

STAGE_END = re.compile(r"(.+): done in [\d.]+ s")


def memory_of(process):
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def measure(command, env):
    """Seconds and peak bytes for each stage that the command announces, and in total."""
    started = time.monotonic()
    process = psutil.Popen(
        command, env=os.environ | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    lines, samples = [], []
    reader = threading.Thread(
        target=lambda: lines.extend((time.monotonic(), line) for line in process.stdout)
    )
    reader.start()
    while reader.is_alive():
        samples.append((time.monotonic(), memory_of(process)))
        reader.join(0.1)
    if process.wait():
        sys.exit(f"{command} failed:\n{''.join(line for _, line in lines[-30:])}")

    def span(name, start, end):
        return name, end - start, max((m for at, m in samples if start <= at <= end), default=0)

    rows, start = [], started
    for end, line in lines:
        if stage := STAGE_END.fullmatch(line.strip()):
            rows.append(span(stage[1], start, end))
            start = end
    return [*rows, span("total", started, time.monotonic())]


def by_hand(lock, folder):
    """micromamba, then pip, for the same versions. That makes an environment, and no image."""
    downloads = Downloads(Settings(folder, folder / "cache"), load_mirrors(), Reporter())
    subprocess.run(["tar", "-xf", downloads.get(lock.micromamba), "-C", folder], check=True)
    conda = [f"{file.name}=={file.version}" for file in lock.conda]
    wheels = [f"{file.name}=={file.version}" for file in lock.wheels]
    create = [folder / "bin/micromamba", "create", "-qy", "-p", folder / "env", "-c", "conda-forge"]
    install = [folder / "env/bin/python", "-m", "pip", "install", "-q", "--no-cache-dir"]
    env = {"MAMBA_ROOT_PREFIX": str(folder / "mamba"), "CONDA_PKGS_DIRS": str(folder / "pkgs")}
    steps = [
        ("micromamba", *measure([*create, *conda], env)[-1][1:]),
        ("pip", *measure([*install, *wheels], env)[-1][1:]),
    ]
    return [*steps, ("total", sum(step[1] for step in steps), max(step[2] for step in steps))]


def show(run, rows):
    for stage, seconds, peak in rows:
        memory = f"{peak / 1e6:.0f}" if peak else "-"
        print(f"| {run} | {stage} | {seconds:.1f} | {memory} |", flush=True)


def main(stack="tf-2.7-cu112"):
    print("| run | stage | seconds | peak MB |\n|---|---|--:|--:|")
    build = [sys.executable, "-m", "stackbuild", "build", stack]
    with tempfile.TemporaryDirectory() as home:
        env = {"STACKBUILD_HOME": home}
        show("cold", measure(build, env))
        show("warm", measure(build, env))
        show("warm, `--no-test`", measure([*build, "--no-test"], env)[-1:])
    with tempfile.TemporaryDirectory() as folder:
        show("by hand", by_hand(read_lock(find_recipe(stack).lock_path), Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
