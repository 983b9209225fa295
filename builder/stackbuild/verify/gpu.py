"""The GPU half of the smoke test: ask the driver, judge the fit, and only then compute."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from stackbuild.base.progress import Reporter
from stackbuild.model.check import Check, GpuWishes, Status
from stackbuild.verify.audit.report import Audit
from stackbuild.verify.fit import Offer, misfit
from stackbuild.verify.probes import driver
from stackbuild.verify.probes.gpu import CHECKS
from stackbuild.verify.probing import TIMEOUT, Prober

DRIVER_TIMEOUT = 60
JIT_TIMEOUT = 3600
"""TensorFlow's own warning gives its JIT 30 minutes or more."""

_SETTINGS = {
    # Both would take most of the memory at once, and a laptop's GPU also drives its display.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # A recipe may have silenced the log, which alone says why a GPU was passed over.
    "TF_CPP_MIN_LOG_LEVEL": "0",
}


def gpu_checks(
    prober: Prober, wishes: GpuWishes, audit: Callable[[], Audit], reporter: Reporter
) -> list[Check]:
    def stop(names: Sequence[str], cause: str, detail: str) -> list[Check]:
        status: Status = "failed" if wishes.for_this_machine else "skipped"
        if status == "skipped":
            reporter.warn(f"The GPU checks are skipped: {cause}.")
        return [Check(names[0], status, detail), *(Check(n, "skipped", cause) for n in names[1:])]

    answer = prober.run("driver", gpus=wishes.gpus, timeout=DRIVER_TIMEOUT)[-1]
    if answer.status != "passed":
        return stop((driver.CHECK, *CHECKS), "the driver does not work", answer.detail)
    offer = Offer(**json.loads(answer.detail))
    found = replace(answer, detail=_described(offer))
    verdict = audit().verdict(offer.gpu)
    if reason := misfit(prober, offer, verdict):
        return [found, *stop(CHECKS, f"this {prober.noun} cannot use the {offer.name}", reason)]
    if verdict.runs == "jit":
        reporter.warn(
            f"The driver must compile the PTX of {verdict.limited_by} for the {offer.name}. "
            "The first time, that can take half an hour or more. The result is kept."
        )
    timeout = TIMEOUT if verdict.runs == "native" else JIT_TIMEOUT
    return [found, *prober.run("gpu", gpus=wishes.gpus, env=_SETTINGS, timeout=timeout)]


def skipped_gpu_checks(reason: str) -> list[Check]:
    return [Check(name, "skipped", reason) for name in (driver.CHECK, *CHECKS)]


def insisting(on_gpu: Sequence[Check], on_cpu: Sequence[Check]) -> list[Check]:
    """Skips become failures, except for what the framework cannot do on the CPU either."""
    excused = {f"gpu {check.name}": check.detail for check in on_cpu if check.status == "skipped"}

    def insist(check: Check) -> Check:
        if check.name in excused:
            return replace(check, detail=excused[check.name])
        return Check(check.name, "failed", f"a GPU is required: {check.detail}")

    return [insist(check) if check.status == "skipped" else check for check in on_gpu]


def _described(offer: Offer) -> str:
    others = f"\nIt is the first of {offer.count}. --gpus picks another." if offer.count > 1 else ""
    return (
        f"{offer.name}, capability {offer.capability}, "
        f"driver {offer.driver or 'of unknown version'} (up to CUDA {offer.cuda}){others}"
    )
