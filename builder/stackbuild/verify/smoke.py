"""The smoke test: what is installed, the framework on the CPU, and then on the GPU."""

from collections.abc import Callable

from stackbuild.compat.versions import numbers
from stackbuild.lock.model import Lock
from stackbuild.progress import Reporter
from stackbuild.runtime.protocol import Runtime
from stackbuild.verify.audit.report import Audit
from stackbuild.verify.check import Check, GpuWishes
from stackbuild.verify.gpu import gpu_checks, insisting, skipped_gpu_checks
from stackbuild.verify.probing import Prober
from stackbuild.workers import release_memory

# Told nothing, JAX takes a driver that shows no GPU for an error.
_CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def smoke_test(
    runtime: Runtime, lock: Lock, gpu: GpuWishes, audit: Callable[[], Audit], reporter: Reporter
) -> list[Check]:
    """`audit` takes seconds, so it is called only if there is a GPU to judge."""
    prober = Prober(runtime, lock)
    release_memory()  # The framework is about to need it.
    with reporter.stage("test"):
        no_gpu = runtime.gpu_problem(gpu.gpus) if lock.cuda else "this is a CPU stack"
        checks = prober.run("system", prefix=("/usr/bin/env", "-u", "LD_LIBRARY_PATH"))
        # The driver stays out if it can: WSL2's may abort in cuInit when its GPUs are hidden.
        gpus = gpu.gpus if _imports_only_with_driver(lock) and not no_gpu else "none"
        checks += prober.run("framework", gpus=gpus, env=_CPU_ONLY)
        on_gpu = skipped_gpu_checks(no_gpu) if no_gpu else gpu_checks(prober, gpu, audit, reporter)
    return checks + (insisting(on_gpu, checks) if gpu.required else on_gpu)


def _imports_only_with_driver(lock: Lock) -> bool:
    return lock.framework == "tensorflow" and numbers(lock.version)[:2] == (1, 13)
