"""Frees what is spare, while nothing else uses the store."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.store.garbage import discard
from stackbuild.store.reclaimable import Spare
from stackbuild.store.sizes import Sizes
from stackbuild.store.store import Store


@dataclass(frozen=True)
class Amount:
    kind: str
    what: str
    size: int


@dataclass(frozen=True)
class Pruned:
    freed: list[Amount]
    kept: list[Amount]
    """What only `everything` frees."""


def amounts(spares: Sequence[Spare], sizes: Sizes) -> list[Amount]:
    """A file that several kinds link to counts for the last, with which it goes."""
    found, paths, before = [], list[Path](), 0
    for spare in spares:
        if spare.paths:
            paths += spare.paths
            after = sizes.freed_by(paths)
            found.append(Amount(spare.kind, spare.what, after - before))
            before = after
    return [amount for amount in found if amount.size]


def prune(
    store: Store,
    find: Callable[[Store], list[Spare]],
    reporter: Reporter,
    *,
    everything: bool,
    dry_run: bool,
) -> Pruned:
    with nullcontext(True) if dry_run else store.alone() as is_alone:
        if not is_alone:
            raise StackbuildError(
                "store-in-use",
                "Another stackbuild command is using the store, so nothing was freed.",
                "Try again when its build, download, test or export has ended.",
            )
        spares, sizes = find(store), Sizes()
        going = [spare for spare in spares if everything or not spare.is_dear]
        staying = [spare for spare in spares if spare not in going]
        expected = amounts(going, sizes)
        if dry_run:
            return Pruned(expected, amounts(staying, sizes))
        for path in (path for spare in going for path in spare.paths):
            try:
                discard(path)
            except FileNotFoundError:  # Another store's `prune` shares the temporary folder.
                pass
            except OSError as error:
                reporter.warn(f"Cannot delete {path}: {error.strerror}.")
        left = {amount.kind: amount.size for amount in amounts(going, Sizes())}
        freed = [Amount(x.kind, x.what, x.size - left.get(x.kind, 0)) for x in expected]
        return Pruned([amount for amount in freed if amount.size > 0], amounts(staying, sizes))
