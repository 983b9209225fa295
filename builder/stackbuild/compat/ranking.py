"""Which of the ways to install a framework suits a machine best."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import Runs, worst
from stackbuild.compat.options import Option
from stackbuild.compat.pythons import default_python, pythons_apart
from stackbuild.compat.selection import Selection, own_index
from stackbuild.compat.spec import Spec
from stackbuild.compat.verdict import verdict


@dataclass(frozen=True)
class Candidate:
    chosen: Selection
    runs: Runs
    misses: int
    """How many of the capabilities in question it cannot serve."""

    @property
    def lacks_index(self) -> bool:
        """It is on the framework's own index, and no address is set for that."""
        return self.chosen.option.build.source == "index" and not self.chosen.index


def ranked(
    spec: Spec, options: Iterable[Option], host: Host, python: str | None
) -> list[Candidate]:
    """Best first. Ties keep the order of the facts."""

    def merit(candidate: Candidate) -> tuple[object, ...]:
        chosen, runs = candidate.chosen, candidate.runs
        return (
            runs == "no",
            runs == "no" and runs_on_host(chosen, Host(host.gpus)) == "no",
            candidate.misses,
            runs == "unknown",
            candidate.lacks_index,
            pythons_apart(python, chosen.python) if python else 0,
            newest_first[chosen.option.release.version],
            runs == "jit",
            (chosen.option.build.source == "index") != spec.tagged,
        )

    newest_first = {release.version: -n for n, release in enumerate(spec.framework.releases)}
    return sorted((_fitted(spec, option, host, python) for option in options), key=merit)


def runs_on_host(chosen: Selection, host: Host) -> Runs:
    return worst(_runs_on_gpu(chosen, gpu, host) for gpu in host.gpus) if host.gpus else "native"


def _runs_on_gpu(chosen: Selection, gpu: Gpu, host: Host) -> Runs:
    """An ambiguous name still has an answer if every model that it fits gives the same."""
    runs, *others = {verdict(chosen, capability, host.driver) for capability in gpu.capabilities}
    return "unknown" if others else runs


def _fitted(spec: Spec, option: Option, host: Host, python: str | None) -> Candidate:
    """With the nearest Python, and the first cuDNN that does as well as any."""
    nearest = (
        min(option.pythons, key=lambda own: pythons_apart(python, own))
        if python
        else default_python(option.pythons, option.release.day)
    )
    index = own_index(spec.framework, option.build)

    def each_cudnn() -> Iterator[Candidate]:
        cudnns: Sequence[str | None] = option.cudnns
        for cudnn in cudnns or [None]:
            chosen = Selection(spec.framework, option, nearest, cudnn, index)
            verdicts = [verdict(chosen, c, host.driver) for g in host.gpus for c in g.capabilities]
            yield (found := Candidate(chosen, runs_on_host(chosen, host), verdicts.count("no")))
            if found.runs == "native":
                return

    return min(each_cudnn(), key=lambda found: (found.misses, found.runs != "native"))
