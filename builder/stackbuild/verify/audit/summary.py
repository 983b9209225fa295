"""Describes an audit in sentences, and as one check of a build's test."""

from collections.abc import Iterator
from itertools import groupby

from stackbuild.base.progress import Reporter
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.kernels import BEST_FIRST
from stackbuild.model.check import Check
from stackbuild.runtime import detect
from stackbuild.verify.audit.loader import MissingLibrary
from stackbuild.verify.audit.report import Audit

_MAX_NAMED = 3
_VERDICTS = {
    "native": "{gpu} runs it natively.",
    "jit": "{gpu} runs it after a slow first start: the driver must compile the PTX of {limit}.",
    "no": "{gpu} cannot run it, because of {limit}. `stackbuild choose` finds a build that fits.",
    "unknown": "Whether {gpu} runs it is unknown: there is no readable GPU code to judge by.",
}


def audit_check(audit: Audit) -> Check:
    """Returns the audit as a check, which fails if a library is missing."""
    lines = [f"{each.name} is missing: {needed_by(each)}" for each in audit.missing]
    lines = lines or [f"{audit.binary_count} binaries find every library that they need"]
    lines += (f"{path} could not be read: {why}" for path, why in audit.unreadable.items())
    lines += _supported_generations(audit)
    return Check("audit", "failed" if audit.missing else "passed", "\n".join(lines))


def host_gpu(audit: Audit) -> Gpu | None:
    """Returns this machine's worst-supported GPU, or None for a CPU build."""
    gpus = () if audit.cpu_only else detect.detect_host().gpus
    return max(gpus, key=lambda gpu: BEST_FIRST.index(audit.verdict(gpu).runs), default=None)


def warn_about_host_gpu(audit: Audit, reporter: Reporter) -> None:
    """Warns if this machine's GPU does not suit a stack, which may be meant for another machine."""
    gpu = host_gpu(audit)
    if gpu and audit.verdict(gpu).runs in ("jit", "no"):
        reporter.warn(f"This machine's {verdict_sentence(audit, gpu)}")


def verdict_sentence(audit: Audit, gpu: Gpu) -> str:
    """Returns a sentence that says whether the GPU runs the audited code."""
    if gpu.capability is None:
        return f"The capability of {gpu.name} is unknown: give it as a number, as in --gpu 8.6."
    verdict = audit.verdict(gpu)
    return _VERDICTS[verdict.runs].format(gpu=gpu.name, limit=verdict.limited_by)


def needed_by(library: MissingLibrary) -> str:
    """Returns a phrase that names the first few binaries that need the library."""
    named, others = library.asked_by[:_MAX_NAMED], library.asked_by[_MAX_NAMED:]
    return f"asked for by {', '.join(named)}" + (f" and {len(others)} more" if others else "")


def _supported_generations(audit: Audit) -> Iterator[str]:
    """Yields one line for each range of GPU generations that has the same support."""
    if audit.cpu_only:
        yield "a CPU stack"
        return
    for runs, rows in groupby(audit.generations(), key=lambda row: row[1].runs):
        first, *others = (f"{each.name} ({each.capability})" for each, _ in rows)
        if runs in ("native", "jit"):
            how = "natively" if runs == "native" else "after a slow first start"
            yield f"runs {how} on {' to '.join([first, *others[-1:]])}"
