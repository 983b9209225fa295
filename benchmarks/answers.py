"""Times the quick commands, and a bare Python and pip for comparison.

Usage: python benchmarks/answers.py [RUNS]

The commands take turns, so that a busy moment slows them all equally.
"""

import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile

from run import STACKBUILD, seconds

# Prefer this environment's pip, because the one on PATH may belong to another Python.
PIP = [sys.executable, "-m", "pip"] if importlib.util.find_spec("pip") else [shutil.which("pip")]
COMMANDS = {
    "python -c pass": [sys.executable, "-c", "pass"],
    "pip --version": [*PIP, "--version"],
    **{
        f"stackbuild {words}": [STACKBUILD, *words.split()]
        for words in ("--help", "list", "choose tensorflow==2.7 --gpu 8.6", "doctor")
    },
}


def main(runs="20"):
    times = {label: [] for label, command in COMMANDS.items() if command[0]}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1 + int(runs)):
            for label, taken in times.items():
                taken.append(seconds(COMMANDS[label], folder, stdout=subprocess.DEVNULL))
    print("| | median s | slowest s | CPU s |\n|---|--:|--:|--:|")
    for label, taken in times.items():
        walls, cpus = zip(*taken[1:], strict=True)  # The first run warms the caches.
        figures = (statistics.median(walls), max(walls), statistics.median(cpus))
        print(f"| `{label}` | {' | '.join(f'{figure:.3f}' for figure in figures)} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
