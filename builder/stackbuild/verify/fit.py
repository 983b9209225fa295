"""Says why a build cannot use a GPU, and what would. Trying it could hang, or give NaN."""

from collections.abc import Sequence
from dataclasses import dataclass

from stackbuild.base.errors import StackbuildError
from stackbuild.base.versions import version_key
from stackbuild.compat.choose import choose
from stackbuild.compat.drivers import read_driver
from stackbuild.compat.frameworks import load_framework
from stackbuild.compat.gpus import Gpu
from stackbuild.compat.host import Host
from stackbuild.recipe.listing import catalogue_recipes
from stackbuild.verify.audit.verdict import Verdict
from stackbuild.verify.probing import Prober, Subject

_MINORS_COMPATIBLE_FROM = 11


@dataclass(frozen=True)
class Offer:
    """What the driver says of its first GPU, and of itself."""

    name: str
    capability: str
    count: int
    cuda: str
    """The newest that it runs."""
    driver: str | None

    @property
    def gpu(self) -> Gpu:
        return Gpu(self.name, self.capability)


def misfit(prober: Prober, offer: Offer, verdict: Verdict) -> str | None:
    subject = prober.subject
    needed = subject.cuda and _driver_level(subject.cuda, verdict)
    if verdict.runs == "no":
        reason = f"The {offer.name} cannot run this {prober.noun}, because of {verdict.limited_by}."
    elif needed and version_key(offer.cuda) < version_key(needed):
        reason = f"The driver is too old: it runs CUDA up to {offer.cuda}, and {needed} is needed."
    else:
        return None
    spec = f"{subject.framework}=={subject.version.partition('+')[0]}"
    offers = "".join(f"\n  - {sentence}" for sentence in _offers(spec, subject, offer))
    return f"{reason}\n`stackbuild choose {spec}` " + (
        f"offers:{offers}" if offers else "explains what this machine can run."
    )


def _driver_level(cuda: str, verdict: Verdict) -> str:
    """By the driver's own word and not its number, which forward compatibility makes moot."""
    major, minor = (*version_key(cuda), 0)[:2]  # JAX names only the major version.
    any_minor = major >= _MINORS_COMPATIBLE_FROM and verdict.runs != "jit"
    return f"{major}.{0 if any_minor else minor}"


def _offers(spec: str, subject: Subject, offer: Offer) -> Sequence[str]:
    try:
        choice = choose(
            spec,
            Host((offer.gpu,), read_driver(offer.driver) if offer.driver else None),
            catalogue=catalogue_recipes(),
        )
    except StackbuildError:  # A release that is newer than the facts.
        return ()
    if choice.runs == "no":
        return choice.alternatives
    if (choice.cuda, choice.cudnn) == (subject.cuda, subject.cudnn):
        return ()
    title = load_framework(choice.framework).title
    return [f"{title} {choice.version} with CUDA {choice.cuda} and cuDNN {choice.cudnn}."]
