"""Checks the sandbox's GPU passthrough, by running `stackbuild run` on the kit's minimal stack."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpu_check import kernel
from gpu_check.programs import IMAGE, PYTHON, STACKBUILD, failure, run
from stackbuild.model.check import Check
from stackbuild.runtime.driver import NO_ACCESS
from stackbuild.runtime.gpus import machine_has_gpu
from stackbuild.runtime.protocol import Captured

_SECONDS = 90
_NOBODY = 65534
_KERNEL = Path(kernel.__file__).read_text(encoding="utf-8")
_LAUNCH = ("python", "-c", _KERNEL)


def passthrough_checks(store: Path) -> Iterator[Check]:
    has_gpu = machine_has_gpu()
    no_gpu = None if has_gpu else "this machine has no NVIDIA GPU"
    yield Check("host: kernel", "skipped", no_gpu) if no_gpu else _on_host()
    # The sandbox starts in one way for root, and in another for everybody else.
    accounts = {"root": None, "user": _NOBODY} if os.getuid() == 0 else {"user": None}
    for label, account in accounts.items():
        with tempfile.TemporaryDirectory() as folder:
            yield from _Sandbox(f"sandbox as {label}", store, Path(folder), account).checks(no_gpu)


def _on_host() -> Check:
    """Launches the kernel outside the sandbox, to tell the machine's faults from ours."""
    result = run([*PYTHON, "-c", _KERNEL], _SECONDS)
    if "libcuda.so.1: cannot open" in result.stderr:
        return Check("host: kernel", "skipped", "the host's loader does not find libcuda.so.1")
    return _check_from("host: kernel", result)


def _check_from(name: str, result: Captured) -> Check:
    if result.exit_code == 0:
        return Check(name, "passed", result.stdout.strip())
    return Check(name, "failed", failure(result))


class _Sandbox:
    """Runs commands in a copy of the kit's store, as the given account or as our own."""

    def __init__(self, label: str, store: Path, folder: Path, account: int | None) -> None:
        self._label = label
        home, project = shutil.copytree(store, folder / "store"), folder / "project"
        project.mkdir()
        env = os.environ | {"STACKBUILD_HOME": str(home), "HOME": str(folder / "home")}
        self._options: dict[str, Any] = {"cwd": project, "env": env}
        if account:
            self._options |= {"user": account, "group": account, "extra_groups": []}
            for path in (folder, *folder.rglob("*")):
                os.lchown(path, account, account)

    def checks(self, no_gpu: str | None) -> Iterator[Check]:
        started = self._start()
        yield started
        reason = no_gpu if started.status == "passed" else "the sandbox did not start"
        for name, gpus, command in (
            ("kernel", "all", _LAUNCH),
            ("kernel by index", "0", _LAUNCH),
            ("nvidia-smi", "all", ("nvidia-smi", "-L")),
        ):
            name = f"{self._label}: {name}"
            if reason:
                yield Check(name, "skipped", reason)
                continue
            result = self._run("--gpus", gpus, IMAGE, *command)
            if NO_ACCESS in result.stderr:
                yield Check(name, "skipped", "this account may not open the GPU's devices")
            elif result.exit_code == 127 and not shutil.which(command[0]):
                yield Check(name, "skipped", f"this machine has no {command[0]}")
            else:
                yield _check_from(name, result)

    def _start(self) -> Check:
        """Checks that the sandbox starts, and that `--gpus none` passes no GPU in."""
        name = f"{self._label}: start"
        try:
            result = self._run("--gpus", "none", "--json", IMAGE, *_LAUNCH)
        except OSError as error:  # A container may have no account but root.
            return Check(name, "skipped", f"cannot run a program as that account: {error}")
        answer = json.loads(result.stdout or "{}")
        if answer.get("error", {}).get("code") == "no-runtime":
            return Check(name, "skipped", answer["error"]["message"])
        if "libcuda.so.1: cannot open" in answer.get("stderr", ""):
            return Check(name, "passed", "it starts, and `--gpus none` keeps the driver out")
        return Check(name, "failed", failure(result))

    def _run(self, *arguments: str) -> Captured:
        command = [*STACKBUILD, "run", "--runtime", "sandbox", *arguments]
        return run(command, _SECONDS, **self._options)
