"""The smoke test: what is installed, the framework on the CPU, and then on the GPU."""

from collections.abc import Callable

from stackbuild.base.progress import Reporter
from stackbuild.base.versions import version_key
from stackbuild.base.workers import release_memory
from stackbuild.model.check import Check, GpuWishes
from stackbuild.model.lock import Lock
from stackbuild.runtime.protocol import Runtime
from stackbuild.verify.audit.report import Audit
from stackbuild.verify.gpu import gpu_checks, insisting, skipped_gpu_checks
from stackbuild.verify.probing import Prober, StackProber, Subject

# An empty CUDA_VISIBLE_DEVICES hides nothing on Windows. Without JAX_PLATFORMS, JAX takes a driver
# that shows no GPU for an error.
_CPU_ONLY = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}


def smoke_test(
    runtime: Runtime, lock: Lock, gpu: GpuWishes, audit: Callable[[], Audit], reporter: Reporter
) -> list[Check]:
    """Tests a stack. `audit` takes seconds, so it is called only if there is a GPU to judge."""
    prober = StackProber(runtime, lock)
    release_memory()  # The framework is about to need it.
    with reporter.stage("test"):
        return prober.run("system") + framework_checks(prober, gpu, audit, reporter)


def framework_checks(
    prober: Prober, gpu: GpuWishes, audit: Callable[[], Audit], reporter: Reporter
) -> list[Check]:
    """Tests one framework on the CPU, and then on the GPU."""
    no_gpu = prober.gpu_problem(gpu.gpus)
    # The driver stays out if it can: WSL2's may abort in cuInit when its GPUs are hidden.
    gpus = gpu.gpus if _imports_only_with_driver(prober.subject) and not no_gpu else "none"
    on_cpu = prober.run("framework", gpus=gpus, env=_CPU_ONLY)
    on_gpu = skipped_gpu_checks(no_gpu) if no_gpu else gpu_checks(prober, gpu, audit, reporter)
    return on_cpu + (insisting(on_gpu, on_cpu) if gpu.required else on_gpu)


def _imports_only_with_driver(subject: Subject) -> bool:
    return subject.framework == "tensorflow" and version_key(subject.version)[:2] == (1, 13)
