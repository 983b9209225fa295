"""From a framework and a machine to the stack to use, with the reasons for it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from stackbuild.base.errors import InputError
from stackbuild.base.versions import join_sorted, minor, version_key, versions_match
from stackbuild.compat import alternatives, reasons, refusals
from stackbuild.compat.host import Host
from stackbuild.compat.kernels import Runs
from stackbuild.compat.options import Option, options_of
from stackbuild.compat.pythons import is_before_stacks
from stackbuild.compat.ranking import Candidate, ranked, runs_on_host
from stackbuild.compat.releases import LookUp, OldReleaseError, matching_releases, up_to_date
from stackbuild.compat.selection import Selection, cuda_asked, has_cuda
from stackbuild.compat.spec import Spec, parse_spec
from stackbuild.compat.wording import release_of, requirement_of, source_of, the_gpu
from stackbuild.model.recipe import NO_CUDA

_PYTHON = re.compile(r"[23](\.\d{1,2}){0,2}", re.ASCII)


@dataclass(frozen=True)
class Choice:
    """Where `runs` is `no`, the versions are those of the build that came closest."""

    framework: str
    version: str
    python: str | None
    """None only for a release that is too old to be on offer."""
    cuda: str | None
    cudnn: str | None
    runs: Runs
    reasons: tuple[str, ...]
    alternatives: tuple[str, ...]
    requirement: str
    """A recipe's `framework:`. With the versions above, and any as-of, it gives this very build."""
    source: str | None = None
    """`pypi`, `conda-forge`, or `index` for the framework's own wheel index."""
    index_folder: str | None = None
    """Such as `cu111`, for a build from the framework's own index while no mirror of it is set."""
    catalogue: str | None = None
    """The name of the entry that is this very stack, if it runs."""


def choose(
    spec: str,
    host: Host,
    *,
    python: str | None = None,
    cuda: str | None = None,
    as_of: date | None = None,
    look_up: LookUp | None = None,
) -> Choice:
    """`python` is a wish, which gives way to the nearest. `cuda` binds, if there is a GPU."""
    if python is not None and not _PYTHON.fullmatch(python):
        message = f"{python[:40]!r} is not a version of Python."
        raise InputError("bad-python", message, "Write it like 3.8.")
    asked = up_to_date(parse_spec(spec), look_up)
    cuda = cuda_asked(asked, cuda)
    host = replace(host, gpus=tuple(dict.fromkeys(host.gpus)))
    if cuda == NO_CUDA:
        host = Host(notes=("A CPU build was asked for, so no GPU is used.",))
    elif not host.gpus:
        wish = f", in place of the CUDA {cuda} build that was asked for" if cuda else ""
        host = Host(notes=(*host.notes, f"With no GPU to use, the stack is for the CPU{wish}."))
        cuda = NO_CUDA
    try:
        every = options_of(asked.framework, matching_releases(asked, as_of), as_of)
    except OldReleaseError as old:
        offers = alternatives.nearest_releases(asked.framework.releases[0], asked, host, python)
        why, name = (old.message,), asked.framework.name
        return Choice(name, old.version, None, None, None, "no", why, tuple(offers), asked.text)

    options = [option for option in every if has_cuda(option, cuda)]
    if not options and cuda not in (None, NO_CUDA) and any(option.cuda for option in every):
        raise refusals.no_cuda(asked.framework, every, cuda)
    host, candidates = _for_several(asked, options or every, host, python)
    best = candidates[0]
    if host.gpus and not best.chosen.option.cuda:
        best = replace(best, runs="no")
    if best.runs == "no":
        offers = alternatives.instead_of(best, asked, host, python)
    else:
        offers = alternatives.beside(candidates, asked, host, python, as_of)
    return _choice(best, [*host.notes, *_reasons(best, candidates, host, python)], list(offers))


def _for_several(
    spec: Spec, options: Sequence[Option], host: Host, python: str | None
) -> tuple[Host, list[Candidate]]:
    """One build serves every GPU if any can. Otherwise the newest GPU has its way."""
    candidates = ranked(spec, options, host, python)
    if len(host.gpus) < 2:
        return host, candidates
    gpus = sorted(host.gpus, key=lambda gpu: version_key(gpu.capabilities[-1] or ""), reverse=True)
    alone = {gpu: replace(host, gpus=(gpu,)) for gpu in gpus}
    if candidates[0].runs == "no":
        host = alone[gpus[0]]
        candidates = ranked(spec, options, host, python)
        unused = [g.name for g in gpus if runs_on_host(candidates[0].chosen, alone[g]) == "no"]
        note = (
            f"No build serves every GPU, so the newest, {the_gpu(gpus[0])}, decided. "
            f"This one does not run on the {join_sorted(unused)}."
        )
    else:
        chosen = candidates[0].chosen
        same = (g for g in gpus if ranked(spec, options, alone[g], python)[0].chosen == chosen)
        decider = next(map(the_gpu, same), "the need to serve them all")
        note = f"Of the {join_sorted(gpu.name for gpu in gpus)}, {decider} decided."
    return replace(host, notes=(*host.notes, note)), candidates


def _reasons(
    best: Candidate, candidates: Sequence[Candidate], host: Host, python: str | None
) -> Iterator[str]:
    chosen, option = best.chosen, best.chosen.option
    if host.gpus and not option.cuda:
        yield f"No CUDA build of {release_of(chosen)} is on offer, only one for the CPU."
        return
    if not host.gpus and option.cuda:
        yield f"{release_of(chosen)} has no separate CPU build, but its CUDA build runs on the CPU."
    if best.runs != "no":
        yield from _passed_over(chosen, candidates, host)
    for gpu in host.gpus:
        yield from reasons.about_gpu(chosen, gpu)
    if host.gpus and runs_on_host(chosen, Host(host.gpus)) != "no":
        yield from reasons.about_driver(chosen, host)
    yield from reasons.about_source(chosen)
    yield _about_python(best, candidates, python)


def _passed_over(chosen: Selection, candidates: Sequence[Candidate], host: Host) -> Iterator[str]:
    """Why it is not the newest release, nor the build or the cuDNN that pip would bring."""
    release, option = chosen.option.release, chosen.option
    newest = max(
        (c.chosen for c in candidates), key=lambda c: version_key(c.option.release.version)
    )
    usual = _usual(newest, candidates)
    if newest.option.release != release and (why := reasons.obstacle(usual, host)):
        yield f"{release_of(newest)} is newer, but {why}."
    usual = _usual(chosen, candidates)
    if usual.option.cuda != option.cuda and (why := reasons.obstacle(usual, host)):
        yield f"It is CUDA {option.cuda} and not the usual {usual.option.cuda}, since {why}."
    if option.cuda and (why := reasons.obstacle(replace(chosen, cudnn=option.cudnns[0]), host)):
        yield f"cuDNN is held at {chosen.cudnn}, since {why.removeprefix('its ')}."


def _usual(like: Selection, candidates: Sequence[Candidate]) -> Selection:
    """Of that release's candidates, the one that a recipe gets when it names no CUDA."""
    own = {c.chosen.option.cuda: c.chosen for c in candidates[::-1] if _same_release(c, like)}
    options = options_of(like.framework, [like.option.release], like.option.as_of)
    option = next(option for option in options if option.cuda in own)
    return replace(own[option.cuda], option=option, cudnn=next(iter(option.cudnns), None))


def _same_release(candidate: Candidate, like: Selection) -> bool:
    return candidate.chosen.option.release == like.option.release


def _about_python(best: Candidate, candidates: Sequence[Candidate], python: str | None) -> str:
    chosen = best.chosen
    pythons = join_sorted(chosen.option.pythons)
    if not python:
        if pythons == chosen.python:
            return f"This build exists for Python {pythons} alone."
        if best.catalogue:
            entry = f"The catalogue's {best.catalogue}"
            return f"It is built for Python {pythons}. {entry} has {chosen.python}."
        return f"It is built for Python {pythons}. Packages of its time suit {chosen.python} best."
    if versions_match(python, chosen.python):
        return f"It has a build for Python {chosen.python}, as asked."
    if is_before_stacks(python):
        return f"No stack has a Python as old as {python}, so it is the nearest: {chosen.python}."
    has_it = (c for c in candidates if versions_match(python, c.chosen.python))
    kind = " that runs here" if best.runs != "no" and any(c.runs == "no" for c in has_it) else ""
    return (
        f"For Python {minor(python)}, {source_of(chosen)} has no such build{kind}. "
        f"This one is for {pythons}, so it is the nearest: Python {chosen.python}."
    )


def _choice(best: Candidate, why: Sequence[str], offers: Sequence[str]) -> Choice:
    chosen, build = best.chosen, best.chosen.option.build
    name, version = chosen.framework.name, chosen.option.release.version
    return Choice(
        framework=name,
        version=version,
        python=chosen.python,
        cuda=chosen.option.cuda,
        cudnn=chosen.cudnn,
        runs=best.runs,
        reasons=tuple(why),
        alternatives=tuple(dict.fromkeys(offers)),
        requirement=requirement_of(chosen),
        source=build.source,
        index_folder=(build.folder or build.tag) if best.on_public_index else None,
        catalogue=None if best.runs == "no" else best.catalogue,
    )
