"""Runs the smoke test of `probes/runner.py` from the host."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import release_memory
from stackbuild.compat.choose import choose
from stackbuild.compat.drivers import read_driver
from stackbuild.compat.frameworks import load_framework
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.model import places
from stackbuild.model.check import Check, GpuOptions
from stackbuild.model.lock import Lock
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.runtime.gpus import NONE
from stackbuild.runtime.protocol import Mount, RunRequest, Runtime
from stackbuild.runtime.sharing import MOUNT_ROOT
from stackbuild.verify import probe_data
from stackbuild.verify.audit.verdict import Verdict
from stackbuild.verify.probes import runner
from stackbuild.verify.probes.driver import GpuInfo
from stackbuild.verify.probes.harness import python_arguments

Judge = Callable[[str], Verdict]
"""Judges a compute capability. It may take seconds, so it is called only if there is a GPU."""


def smoke_test(
    runtime: Runtime, lock: Lock, gpu: GpuOptions, judge: Judge, reporter: Reporter
) -> list[Check]:
    prober = StackProber(runtime, lock, gpu.gpus, judge, reporter)
    release_memory()  # The framework is about to need it.
    with reporter.stage("test"):
        return to_checks(
            runner.stack_checks(prober, require_gpu=gpu.required, strict=gpu.for_this_machine)
        )


def to_checks(outcomes: Iterable[runner.Outcome]) -> list[Check]:
    return [Check(**outcome.to_json()) for outcome in outcomes]


@dataclass
class HostProber(runner.Prober):
    """A prober that judges GPUs and gives advice with stackbuild's own code."""

    version: str
    cuda: str | None
    """None for a CPU build, and for a CUDA build that does not state its version."""
    cudnn: str | None
    gpus: str
    judge: Judge
    reporter: Reporter

    def gpu_support(self, device: GpuInfo) -> runner.GpuSupport:
        return probe_data.support_for(self.judge(device.capability), self.cuda)

    def suggest_alternatives(self, device: GpuInfo) -> str:
        spec = f"{self.expected['framework']}=={self.version.partition('+')[0]}"
        if offers := "".join(f"\n  - {each}" for each in self._alternatives(spec, device)):
            return f"`stackbuild choose {spec}` offers:{offers}"
        return f"`stackbuild choose {spec}` explains what this machine can run."

    def warn(self, message: str) -> None:
        self.reporter.warn(message)

    def _alternatives(self, spec: str, device: GpuInfo) -> Iterable[str]:
        try:
            driver = read_driver(device.driver) if device.driver else None
            host = Host((Gpu(device.name, device.capability),), driver)
            choice = choose(spec, host, catalogue=catalogue_recipes())
        except StackbuildError:  # The release is newer than the facts.
            return ()
        if choice.runs == "no":
            return choice.alternatives
        if (choice.cuda, choice.cudnn) == (self.cuda, self.cudnn):
            return ()
        title = load_framework(choice.framework).title
        return [f"{title} {choice.version} with CUDA {choice.cuda} and cuDNN {choice.cudnn}."]


class StackProber(HostProber):
    """Runs the probes inside a stack, and compares what they find with its lock."""

    def __init__(
        self, runtime: Runtime, lock: Lock, gpus: str, judge: Judge, reporter: Reporter
    ) -> None:
        super().__init__(lock.version, lock.cuda, lock.cudnn, gpus, judge, reporter)
        self.expected = probe_data.expectations(lock)
        self._runtime = runtime

    def suggest_alternatives(self, device: GpuInfo) -> str:
        limit = str(self.judge(device.capability).limited_by).partition(" (")[0]
        if limit in self.expected["extensions"]:
            return f"Add {device.capability} to the recipe's `gpus:`, and build again."
        return super().suggest_alternatives(device)

    def gpu_problem(self) -> str | None:
        return self._runtime.gpu_problem(self.gpus) if self.cuda else "this is a CPU stack"

    def capture(
        self, probe: str, env: dict[str, str], timeout: int, with_driver: bool
    ) -> runner.ProbeOutput:
        # The system probe checks that the libraries load with no help from a variable.
        prefix = ("/usr/bin/env", "-u", "LD_LIBRARY_PATH") if probe == "system" else ()
        # -I keeps the user's packages and PYTHON* variables out.
        python = (f"{places.SYSTEM_COMMANDS}/python", "-I")
        request = RunRequest(
            (*prefix, *python, *python_arguments(MOUNT_ROOT, probe, self.expected)),
            mounts=(Mount(probe_data.PROBES, f"{MOUNT_ROOT}/probes"),),
            env=env,
            gpus=self.gpus if with_driver else NONE,
        )
        return astuple(self._runtime.capture(request, timeout))
