"""Decide which packages share a layer, and who wins where two hold the same path."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackbuild.archives.tar_writer import ListedFile, with_parents
from stackbuild.base.errors import StackbuildError
from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.model.lock import Lock, LockedFile

OWN_LAYER_SIZE = 8 << 20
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
    """Paths where another package wins, although this layer would cover it."""
    links_to_follow: frozenset[tuple[str, str]] = frozenset()
    """Other packages' links, with their targets, at paths where this layer has a folder."""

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
    listing: dict[str, ListedFile]
    left_out: list[tuple[str, ListedFile]]


def plan_layers(lock: Lock) -> list[LayerPlan]:
    """From the bottom up."""
    plans = [LayerPlan("debian", lock.base), LayerPlan("debian", lock.debian, beneath=lock.base)]
    sources: dict[Literal["conda", "wheel"], tuple[LockedFile, ...]]
    sources = {"conda": lock.conda, "wheel": lock.wheels}
    for kind, files in sources.items():
        largest = sorted(files, key=lambda file: -file.size)[:MOST_BIG]
        big = [file for file in files if file in largest and file.size >= OWN_LAYER_SIZE]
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


def has_clash(built: Mapping[LayerPlan, BuiltLayer]) -> bool:
    """Tells whether one package has a link or a file where another has a folder."""
    entries = _entries(built)
    return not _folders(entries).keys().isdisjoint(dict(entries))


def follow_links(lock: Lock, built: Mapping[LayerPlan, BuiltLayer]) -> list[LayerPlan]:
    """Returns plans that write through a link wherever one package's link is another's folder.

    conda and pip write through such a link too. Any other clash is refused.
    """
    rank = _ranks(lock)
    winners = dict(sorted(_entries(built), key=lambda entry: rank.get(entry[1].owner, -1)))
    folders = _folders(winners.items())

    def leads_nowhere(link: ListedFile) -> bool:
        is_there = link.target in folders or any(x in winners for x in with_parents(link.target))
        return bool(link.target) and not (is_there or _is_in_prefix(link.target))

    # A link to a folder on the package's build machine hides no file, so it gives way.
    stray = {path for path, link in winners.items() if path in folders and leads_nowhere(link)}
    settled = []
    for plan, layer in built.items():
        entries = _entries({plan: layer})
        links = set(plan.links_to_follow)
        for folder, owner in _folders(entries).items():
            if folder in winners and folder not in stray:
                # Debian's layers have followed their own links, and stay out of the prefix's.
                if plan.kind == "debian" or not _is_in_prefix(winners[folder].target):
                    raise _clash(folder, winners[folder], owner)
                links.add((folder, winners[folder].target))
        omit = plan.omit | stray.intersection(dict(entries))
        settled.append(replace(plan, omit=omit, links_to_follow=frozenset(links)))
    return settled


def _is_in_prefix(path: str) -> bool:
    return f"{path}/".startswith(f"{places.PREFIX}/")


def check_room(paths: Iterable[str], built: Mapping[LayerPlan, BuiltLayer]) -> None:
    """Refuses packages that would lose files when stackbuild adds its own at `paths`."""
    ours = [(path, ListedFile("stackbuild", 0)) for path in paths]
    theirs = _entries(built)
    for files, below in ((dict(theirs), ours), (dict(ours), theirs)):
        for folder, owner in _folders(below).items():
            if folder in files:
                raise _clash(folder, files[folder], owner)


def _entries(built: Mapping[LayerPlan, BuiltLayer]) -> list[tuple[str, ListedFile]]:
    return [
        (path, listed if listed.owner else listed._replace(owner=f"the {plan.label}"))
        for plan, layer in built.items()
        for path, listed in (*layer.listing.items(), *layer.left_out)
        if path not in plan.omit
    ]


def _folders(entries: Iterable[tuple[str, ListedFile]]) -> dict[str, str]:
    """Maps each folder above `entries` to a package that has something in it."""
    nearest = {path.rpartition("/")[0]: listed.owner for path, listed in entries}
    return {folder: owner for path, owner in nearest.items() for folder in with_parents(path)}


def _clash(path: str, other: ListedFile, folders_owner: str) -> StackbuildError:
    kind = f"a link to {other.target}" if other.target else "a file"
    return StackbuildError(
        "package-clash",
        f"{path} is {kind} in {other.owner} and a folder in {folders_owner}, so installing both "
        "would lose files.",
        "Leave one of the packages out of the recipe, or pin a version that has no such clash.",
    )


def _ranks(lock: Lock) -> dict[str, int]:
    return {owner_name(file): position for position, file in enumerate(lock.packages)}


def settle_collisions(
    lock: Lock, plans: Sequence[LayerPlan], built: Sequence[BuiltLayer]
) -> tuple[list[LayerPlan], list[str]]:
    """Plans in which the lock's later package wins every contested path, and what to warn of."""
    rank = _ranks(lock)
    claims: defaultdict[str, list[tuple[ListedFile, int]]] = defaultdict(list)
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

    settled = [replace(plan, omit=plan.omit | omitted[height]) for height, plan in enumerate(plans)]
    warnings = [
        f"{loser} and {winner} both hold {min(paths)}"
        + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        + f"; {winner} wins."
        for (loser, winner), paths in sorted(lost.items())
    ]
    return settled, warnings
