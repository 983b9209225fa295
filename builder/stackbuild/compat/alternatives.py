"""What else someone could do, when the answer is no or comes at a price."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

from stackbuild.base.versions import minor, version_key, versions_match
from stackbuild.compat import drivers
from stackbuild.compat.frameworks import Release
from stackbuild.compat.host import Host
from stackbuild.compat.options import options_of
from stackbuild.compat.ranking import Candidate, ranked, runs_on_host
from stackbuild.compat.reasons import host_floor
from stackbuild.compat.spec import Spec
from stackbuild.compat.wording import described, driver_from, release_of, requirement_of


def instead_of(best: Candidate, spec: Spec, host: Host, python: str | None) -> Iterator[str]:
    """For a build that does not run."""
    release = best.chosen.option.release
    yield from nearest_releases(release, spec, host, python)
    if best.chosen.option.cuda and runs_on_host(best.chosen, Host(host.gpus)) != "no":
        yield from _driver_to_install(best, host)
    on_cpu = [option for option in options_of(spec.framework, [release]) if not option.cuda]
    if on_cpu:
        yield f"Do without the GPU: {described(ranked(spec, on_cpu, Host(), python)[0].chosen)}."
    else:
        yield f"Do without the GPU: this build of {release_of(best.chosen)} runs on the CPU too."


def nearest_releases(start: Release, spec: Spec, host: Host, python: str | None) -> Iterator[str]:
    return map(_offer, nearest_candidates(start, spec, host, python))


def nearest_candidates(
    start: Release, spec: Spec, host: Host, python: str | None
) -> Iterator[Candidate]:
    """The nearest that runs, and then any further one that spares an index or JIT."""
    spec = replace(spec, tagged=False)
    offered: list[Candidate] = []
    for releases in by_distance(start, spec.framework.releases):
        options = [
            o for o in options_of(spec.framework, releases) if bool(o.cuda) == bool(host.gpus)
        ]
        found = next(iter(ranked(spec, options, host, python)), None)
        if found and found.runs != "no" and all(_spares(found, other) for other in offered):
            yield found
            offered.append(found)
            if not found.on_public_index and found.runs != "jit":
                return


def _spares(found: Candidate, other: Candidate) -> bool:
    spares_jit = (found.runs, other.runs) == ("native", "jit")
    return spares_jit or (other.on_public_index and not found.on_public_index)


def beside(
    candidates: Sequence[Candidate], spec: Spec, host: Host, python: str | None, as_of: date | None
) -> Iterator[str]:
    """For a build that runs: what an index would add, or how to do without one."""
    best, *others = candidates
    release = best.chosen.option.release
    if best.on_public_index and best.chosen.option.cuda is None:
        with_cuda = [
            option for option in options_of(spec.framework, [release], as_of) if option.cuda
        ]
        plain = [c for c in ranked(spec, with_cuda, Host(), python) if not c.on_public_index]
        for found in plain[:1]:
            yield f"{described(found.chosen)}, is larger but needs no index, and runs on the CPU."
    elif best.on_public_index:
        nearest = nearest_candidates(release, spec, host, python)
        yield from (f"{_offer(c)} It needs no index." for c in nearest if not c.on_public_index)
    if best.on_public_index:
        return
    for other in others:
        is_as_sure = other.runs == best.runs or other.runs == "native"
        if other.on_public_index and is_as_sure and _is_better(other, best, python):
            yield f"{_offer(other)} To get it, ask for {requirement_of(other.chosen)}."
            return


def _is_better(other: Candidate, best: Candidate, python: str | None) -> bool:
    if python and not versions_match(python, other.chosen.python):
        return False
    versions = [version_key(candidate.chosen.option.release.version) for candidate in (other, best)]
    has_the_python = bool(python) and other.chosen.python != best.chosen.python
    return has_the_python or versions[0] > versions[1] or other.runs != best.runs


def _offer(found: Candidate) -> str:
    how = {"native": "runs natively", "jit": "runs through JIT", "unknown": "is not ruled out"}
    return f"{described(found.chosen)}, {how[found.runs]}."


def _driver_to_install(best: Candidate, host: Host) -> Iterator[str]:
    """The floor is never past a GPU's last branch, or no driver would help."""
    if not (floor := host_floor(best.chosen, host)):
        return
    ends = [drivers.last_branch(own) for gpu in host.gpus if (own := gpu.capabilities[-1])]
    last = min(filter(None, ends), key=version_key, default=None)
    up_to = f", up to branch {last}," if last else ","
    yield f"Install {driver_from(floor, host)}{up_to} and keep {release_of(best.chosen)}."


def by_distance(start: Release, releases: Sequence[Release]) -> list[list[Release]]:
    """The release itself, which may have another build, and then each series. Later wins a tie."""
    series: dict[str, list[Release]] = {}
    for release in releases:
        series.setdefault(minor(release.version), []).append(release)
    places = {name: place for place, name in enumerate(series)}
    here = places[minor(start.version)]
    nearest = sorted(series, key=lambda name: (abs(places[name] - here), -places[name]))
    return [[start], *(series[name] for name in nearest)]
