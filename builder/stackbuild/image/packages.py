"""Make the layers that hold packages: only the new ones, each as early as its files allow."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, cast

from stackbuild.archives.conda import bzip2_members, conda_members
from stackbuild.archives.malformed import blaming
from stackbuild.image import debian
from stackbuild.image.conda import add_conda_package
from stackbuild.image.layer_cache import layer_key, recall, remember, write_layer
from stackbuild.image.plan import BuiltLayer, LayerPlan, is_tied_to_python, owner_name
from stackbuild.image.store import Store
from stackbuild.image.wheel import add_wheel
from stackbuild.image.writer import LayerWriter
from stackbuild.lock.model import LockedFile
from stackbuild.net.arriving import Arriving
from stackbuild.net.downloads import Downloads
from stackbuild.net.room import announce_build
from stackbuild.progress import Reporter
from stackbuild.workers import CORES, run_all, share_one_heap

_CONNECTIONS = 6
_LAYERS_AT_ONCE = max(CORES, 4)
"""So that a layer that needs one core does not queue behind bzip2's, and then run alone."""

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

    share_one_heap()
    packer = _Packer(python, store, downloads, reporter, unpack)

    def provide(plan: LayerPlan) -> BuiltLayer:
        layer = known.get(plan) or packer.make(plan)
        if ready:
            ready(plan, layer)
        return layer

    network = ThreadPoolExecutor(_CONNECTIONS)
    try:
        for file in sorted(needed, key=lambda file: -file.size):
            packer.arrivals[file] = network.submit(downloads.get, file)
        return run_all([partial(provide, plan) for plan in plans], len(plans), reporter)
    finally:
        network.shutdown(cancel_futures=True)


class _Packer:
    def __init__(
        self, python: str, store: Store, downloads: Downloads, reporter: Reporter, unpack: bool
    ) -> None:
        self.arrivals: dict[LockedFile, Future[Path]] = {}
        """In the order in which they start."""
        self._python = python
        self._store = store
        self._downloads = downloads
        self._reporter = reporter
        self._write = partial(write_layer, store, unpack=unpack)
        self._turns = threading.Semaphore(_LAYERS_AT_ONCE)

    def make(self, plan: LayerPlan) -> BuiltLayer:
        layer = self._as_it_arrives(plan) or self._once_here(plan)
        is_tied = is_tied_to_python(plan, layer, self._python)
        remember(self._store, _key(plan, self._python if is_tied else None), layer)
        return layer

    def _once_here(self, plan: LayerPlan) -> BuiltLayer:
        paths = {file: self.arrivals[file].result() for file in (*plan.files, *plan.beneath)}
        with self._turns, self._reporter.task(f"packing {plan.label}", None) as advance:
            return self._write(partial(_fill, plan, paths, self._python), advance, plan.omit)

    def _as_it_arrives(self, plan: LayerPlan) -> BuiltLayer | None:
        """bzip2 is the slow format, and the one of conda's and PyPI's that reads from its start."""
        file, *others = plan.files
        if others or not file.filename.endswith(".tar.bz2") or self._downloads.has(file):
            return None
        # It waits on the network and so takes no turn. The connections bound the memory instead.
        if file not in list(self.arrivals)[:_CONNECTIONS]:
            return None
        # Unchecked bytes may fail in any way. A true fault comes again with the checked file.
        with suppress(Exception), self._reporter.task(f"packing {plan.label}", None) as advance:
            arriving = Arriving(self._downloads.draft(file), self.arrivals[file], advance)

            def fill(writer: LayerWriter) -> None:
                writer.owner = owner_name(file)
                members = partial(bzip2_members, cast(IO[bytes], arriving), file.size)
                add_conda_package(writer, file, members, self._python)
                arriving.confirm()

            return self._write(fill, advance, plan.omit)
        return None


def _key(plan: LayerPlan, python: str | None) -> str:
    """`python` is None for a layer such as CUDA's, which stacks of any Python then share."""
    files = [(owner_name(file), file.filename, file.sha256) for file in plan.files]
    beneath = [file.sha256 for file in plan.beneath]
    return layer_key(plan.kind, files, beneath, sorted(plan.omit), python)


def _fill(plan: LayerPlan, paths: dict[LockedFile, Path], python: str, writer: LayerWriter) -> None:
    if plan.kind == "debian":
        debs = [paths[file] for file in plan.files]
        with blaming("A Debian package"):
            if plan.beneath:
                debian.add_to_base(writer, debs, [paths[file] for file in plan.beneath])
            else:
                debian.add_base(writer, debs)
        return
    # Backwards, since the writer keeps a path's first entry and the later package should win.
    for file in reversed(plan.files):
        writer.owner = owner_name(file)
        with blaming(file.filename):
            if plan.kind == "conda":
                members = partial(conda_members, paths[file], file.filename)
                add_conda_package(writer, file, members, python)
            else:
                add_wheel(writer, file, paths[file], python)
