"""Decide which packages share a layer, and who wins where two hold the same path."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackbuild.image import places
from stackbuild.image.model import Layer
from stackbuild.image.writer import Listed
from stackbuild.lock.model import Lock, LockedFile

BIG = 8 << 20
"""From this download size a package is its own layer, which every stack that has it shares."""
MOST_BIG = 24
"""For each source. With their bytecode, the layers then stay below Docker's limit of 125."""


@dataclass(frozen=True)
class LayerPlan:
    kind: Literal["debian", "conda", "wheel"]
    files: tuple[LockedFile, ...]
    beneath: tuple[LockedFile, ...] = ()
    """The Debian base, for a layer that adds to it."""
    omit: frozenset[str] = frozenset()
    """Paths that a later package holds, though in a lower layer."""

    @property
    def label(self) -> str:
        """Unique among an image's layers."""
        if self.kind == "debian":
            return "apt packages" if self.beneath else "Debian base"
        if len(self.files) == 1:
            return f"{self.files[0].name} {self.files[0].version} ({self.kind})"
        return f"{len(self.files)} small packages ({self.kind})"


@dataclass(frozen=True)
class BuiltLayer:
    layer: Layer
    listing: dict[str, Listed]
    left_out: list[tuple[str, Listed]]


def plan_layers(lock: Lock) -> list[LayerPlan]:
    """From the bottom up."""
    plans = [LayerPlan("debian", lock.base), LayerPlan("debian", lock.debian, beneath=lock.base)]
    sources: dict[Literal["conda", "wheel"], tuple[LockedFile, ...]]
    sources = {"conda": lock.conda, "wheel": lock.wheels}
    for kind, files in sources.items():
        largest = sorted(files, key=lambda file: -file.size)[:MOST_BIG]
        big = [file for file in files if file in largest and file.size >= BIG]
        plans += [LayerPlan(kind, (file,)) for file in big]
        plans.append(LayerPlan(kind, tuple(file for file in files if file not in big)))
    return [plan for plan in plans if plan.files]


def owner_name(file: LockedFile) -> str:
    return f"{file.name} ({file.source})"


def is_tied_to_python(plan: LayerPlan, built: BuiltLayer, python: str) -> bool:
    """Whether the layer has modules, or a noarch package's launchers, for one minor version."""
    is_noarch = any(file.path.startswith("noarch/") for file in plan.files)
    site = places.site_packages(python)
    return is_noarch or any(path.startswith(site) for path in built.listing)


def settle_collisions(
    lock: Lock, plans: Sequence[LayerPlan], built: Sequence[BuiltLayer]
) -> tuple[list[LayerPlan], list[str]]:
    """Plans in which the lock's later package wins every contested path, and what to warn of."""
    rank = {owner_name(file): position for position, file in enumerate(lock.packages)}
    claims: defaultdict[str, list[tuple[Listed, int]]] = defaultdict(list)
    for height, layer in enumerate(built):
        for path, listed in (*layer.listing.items(), *layer.left_out):
            if path.startswith(places.PREFIX) and listed.owner in rank:
                claims[path].append((listed, height))

    omitted: defaultdict[int, set[str]] = defaultdict(set)
    lost: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for path, claimants in claims.items():
        if len(claimants) == 1:
            continue
        winner, winners_height = max(claimants, key=lambda claim: rank[claim[0].owner])
        for listed, height in claimants:
            if listed.checksum != winner.checksum and listed.owner != winner.owner:
                lost[listed.owner, winner.owner].append(path)
                if height > winners_height:
                    omitted[height].add(path)

    settled = [replace(plan, omit=frozenset(omitted[height])) for height, plan in enumerate(plans)]
    warnings = [
        f"{loser} and {winner} both hold {min(paths)}"
        + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        + f"; {winner} wins."
        for (loser, winner), paths in sorted(lost.items())
    ]
    return settled, warnings
