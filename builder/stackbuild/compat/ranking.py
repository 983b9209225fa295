"""Which of the ways to install a framework suits a machine best."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, groupby

from stackbuild.base.versions import versions_match
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import Runs, cudnn_allows, worst
from stackbuild.compat.options import Option
from stackbuild.compat.pythons import default_python, pythons_apart
from stackbuild.compat.selection import Selection, is_on_public_index, own_index
from stackbuild.compat.spec import Spec
from stackbuild.compat.verdict import verdict
from stackbuild.recipe.catalogued import entry_for


@dataclass(frozen=True)
class Candidate:
    chosen: Selection
    runs: Runs
    misses: int
    """How many of the capabilities in question it cannot serve."""
    catalogue: str | None
    """The name of the entry that is this very stack, if it runs."""

    @property
    def on_public_index(self) -> bool:
        """Tells whether it comes from the framework's own index, with no mirror of that set."""
        return is_on_public_index(self.chosen.option.build)


def ranked(
    spec: Spec, options: Iterable[Option], host: Host, python: str | None
) -> list[Candidate]:
    """Best first, less the releases that are too old to win. Ties keep the order of the facts."""

    def merit(candidate: Candidate) -> tuple[object, ...]:
        chosen, runs = candidate.chosen, candidate.runs
        lacks_python = bool(python and not versions_match(python, chosen.python))
        return (
            runs == "no",
            runs == "no" and runs_on_host(chosen, Host(host.gpus)) == "no",
            candidate.misses,
            runs == "unknown",
            # A tag such as +cu111 asks for the index's build, unless another serves as well.
            (lacks_python, runs == "jit") if spec.tagged else (),
            candidate.on_public_index,
            pythons_apart(python, chosen.python) if python else 0,
            newest_first[chosen.option.release.version],
            runs == "jit",
            (chosen.option.build.source == "index") != spec.tagged,
            candidate.catalogue is None,
        )

    newest_first = {release.version: -n for n, release in enumerate(spec.framework.releases)}
    candidates: list[Candidate] = []
    in_order = sorted(options, key=lambda option: newest_first[option.release.version])
    for _, of_one_release in groupby(in_order, lambda option: option.release):
        fitted = [_fitted(spec, option, host, python) for option in of_one_release]
        candidates += fitted
        if any(_is_flawless(candidate, python) for candidate in fitted):
            break
    return sorted(candidates, key=merit)


def _is_flawless(candidate: Candidate, python: str | None) -> bool:
    has_the_python = not python or versions_match(python, candidate.chosen.python)
    return candidate.runs in ("native", "jit") and has_the_python and not candidate.on_public_index


def runs_on_host(chosen: Selection, host: Host) -> Runs:
    return worst(_runs_on_gpu(chosen, gpu, host) for gpu in host.gpus) if host.gpus else "native"


def _runs_on_gpu(chosen: Selection, gpu: Gpu, host: Host) -> Runs:
    """An ambiguous name still has an answer if every model that it fits gives the same."""
    runs, *others = {verdict(chosen, capability, host.driver) for capability in gpu.capabilities}
    return "unknown" if others else runs


def _fitted(spec: Spec, option: Option, host: Host, python: str | None) -> Candidate:
    """With the first cuDNN that serves every GPU if any does, and the nearest Python.

    Where no Python is asked for, it is the catalogue's, as that stack is the one that is tested.
    """
    index = own_index(option.build)
    capabilities = [capability for gpu in host.gpus for capability in gpu.capabilities]

    known = [capability for capability in capabilities if capability]
    cudnns = option.cudnns
    serving = (cudnn for cudnn in cudnns if all(cudnn_allows(cudnn, own) for own in known))
    cudnn = next(chain(serving, cudnns), None)
    nearest = (
        min(option.pythons, key=lambda own: pythons_apart(python, own))
        if python
        else default_python(option.pythons, option.release.day)
    )
    chosen = Selection(spec.framework, option, nearest, cudnn, index)
    runs = runs_on_host(chosen, host)
    misses = [verdict(chosen, capability, host.driver) for capability in capabilities].count("no")
    entry = None if runs == "no" else entry_for(option, cudnn)
    if entry and (not python or entry.python == nearest):
        return Candidate(replace(chosen, python=entry.python), runs, misses, entry.name)
    return Candidate(chosen, runs, misses, None)
