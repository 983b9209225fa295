"""The layers that hold packages: those that the cache has, and the rest made side by side."""

from collections.abc import Callable, Sequence
from functools import partial

from stackbuild.base.progress import Reporter
from stackbuild.base.workers import run_all, share_one_heap
from stackbuild.build.layer_cache import layer_key, recall, remember
from stackbuild.build.packages.plan import BuiltLayer, LayerPlan, is_tied_to_python, owner_name
from stackbuild.net.disk_space import announce_build
from stackbuild.net.downloads import Downloads
from stackbuild.store.store import Store

Ready = Callable[[LayerPlan, BuiltLayer], None]


def package_layers(
    plans: Sequence[LayerPlan],
    python: str,
    store: Store,
    downloads: Downloads,
    reporter: Reporter,
    *,
    unpack: bool = False,
    ready: Ready | None = None,
) -> list[BuiltLayer]:
    """While any layer is being made, `ready` hears of each that is there, on a thread for it."""
    known = {
        plan: layer
        for plan in plans
        if (layer := recall(store, _key(plan, None)) or recall(store, _key(plan, python)))
    }
    if not (missing := [plan for plan in plans if plan not in known]):
        return [known[plan] for plan in plans]
    needed = {file for plan in missing for file in (*plan.files, *plan.beneath)}
    announce_build(needed, downloads, store.home, reporter)

    from stackbuild.build.packages.packer import Packer

    share_one_heap()
    packer = Packer(python, store, downloads, reporter, unpack)

    def provide(plan: LayerPlan) -> BuiltLayer:
        if not (layer := known.get(plan)):
            layer = packer.make(plan)
            tie = python if is_tied_to_python(plan, layer, python) else None
            remember(store, _key(plan, tie), layer)
        if ready:
            ready(plan, layer)
        return layer

    with packer.downloading(needed):
        return run_all([partial(provide, plan) for plan in plans], len(plans))


def _key(plan: LayerPlan, python: str | None) -> str:
    """`python` is None for a layer such as CUDA's, which stacks of any Python then share."""
    files = [(owner_name(file), file.filename, file.sha256) for file in plan.files]
    beneath = [file.sha256 for file in plan.beneath]
    links = sorted(plan.links_to_follow)
    return layer_key(plan.kind, files, beneath, sorted(plan.omit), python, *links)
