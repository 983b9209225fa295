"""Runs uv's resolver, cut off from the host's settings. uv only chooses, and builds nothing."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from stackbuild.base.errors import InputError
from stackbuild.base.masking import redact
from stackbuild.base.workers import stopping_together
from stackbuild.resolve.pypi.index_files import IndexFiles
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.pypi.problem import Chosen, ConflictError, Problem, Solution
from stackbuild.resolve.pypi.solver_index import SolverIndex
from stackbuild.resolve.pypi.target import GLIBC_MINOR

_HOST_SETTINGS = ("UV_", "PIP_", "PYTHON", "VIRTUAL_ENV", "CONDA_", "RUST_LOG", "SSL_", "NO_PROXY")
_CONNECTIONS = 6
_SETTINGS = {
    "UV_NO_WRAP": "1",
    "UV_CONCURRENT_DOWNLOADS": str(_CONNECTIONS),
    # Our own client retries, and decides when a mirror has taken too long.
    "UV_HTTP_RETRIES": "0",
    "UV_HTTP_TIMEOUT": "86400",
    "NO_PROXY": "127.0.0.1",
}


@contextmanager
def open_uv(indexes: Indexes, files: IndexFiles, work: Path) -> Iterator["Uv"]:
    with stopping_together(_CONNECTIONS) as network:
        yield Uv(SolverIndex(indexes, files, network), work)


class Uv:
    def __init__(self, index: SolverIndex, work: Path) -> None:
        self.index = index
        self._work = work
        inherited = (x for x in os.environ.items() if not x[0].upper().startswith(_HOST_SETTINGS))
        self._environment = dict(inherited) | _SETTINGS

    def solve(self, problem: Problem) -> Solution:
        """Returns a solution, in which an sdist that is not yet built has no dependencies."""
        # uv keeps the versions that it finds in its output file, where it can.
        output = self._write("solution.txt", map("==".join, problem.preferred.items()))
        with self.index.serving(problem) as (address, failures):
            finished = subprocess.run(
                [
                    *(find_uv_bin(), "pip", "compile"),
                    self._write("requirements.in", problem.requirements),
                    f"--constraints={self._write('constraints.txt', problem.constraints)}",
                    f"--overrides={self._write('overrides.txt', problem.overrides)}",
                    f"--excludes={self._write('excludes.txt', problem.excluded)}",
                    *(f"--output-file={output}", "--no-header", "--no-annotate"),
                    f"--python-version={problem.python}",
                    f"--python-platform=x86_64-manylinux_2_{GLIBC_MINOR}",
                    *(f"--python={sys.executable}", "--no-python-downloads"),
                    *("--no-build", "--no-config", "--no-sources", "--cache-dir=uv-cache"),
                    "--color=never",
                ],
                cwd=self._work,
                env=self._environment | {"UV_DEFAULT_INDEX": address},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        if finished.returncode:
            raise failures[0] if failures else _failure(redact(finished.stderr))
        pins = map(Requirement, finished.stdout.splitlines())
        return {pin.name: self._chosen(pin, problem) for pin in pins}

    def _chosen(self, pin: Requirement, problem: Problem) -> Chosen:
        if pin.url:
            filename = unquote(pin.url.partition("#")[0].partition("?")[0]).rpartition("/")[2]
            return Chosen(parse_wheel_filename(filename)[1], url=pin.url)
        version = Version(next(iter(pin.specifier)).version)
        return Chosen(version, self.index.offered(pin.name, problem)[version])

    def _write(self, name: str, lines: Iterable[str]) -> str:
        (self._work / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        return name


def _failure(log: str) -> InputError:
    # uv's hints speak of its own options.
    log = log[max(log.find("error: "), 0) :].partition("\nhint:")[0]
    log = re.sub(r" @ file://\S+[^\s,.`]", "", log)
    if "No solution found" in log:
        return ConflictError(re.sub(r"(?m)^ {9}", "", log.partition("cause: ")[2]).strip())
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    last_lines = "".join(f"\n  {line[:200]}" for line in lines[-10:])
    return InputError(
        "bad-requirement",
        f"The Python packages could not be resolved: {last_lines}",
        "Check the entries under `pip:`.",
    )
