"""Turn packages into a layer, as early as their downloads allow."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, cast

from stackbuild.archives.conda import bzip2_members, conda_members
from stackbuild.archives.malformed import translate_archive_errors
from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import CORES, cancellable_pool, wait_for
from stackbuild.build.layer_cache import write_layer
from stackbuild.build.packages import debian
from stackbuild.build.packages.conda import add_conda_package
from stackbuild.build.packages.plan import BuiltLayer, LayerPlan, owner_name
from stackbuild.build.packages.wheel import add_wheel
from stackbuild.model.lock import LockedFile
from stackbuild.net.arriving import Arriving
from stackbuild.net.downloads import Downloads
from stackbuild.store.store import Store

_CONNECTIONS = 6
_LAYERS_AT_ONCE = max(CORES, 4)
"""So that a layer that needs one core does not queue behind bzip2's, and then run alone."""


class Packer:
    """Safe to share between threads."""

    def __init__(
        self, python: str, store: Store, downloads: Downloads, reporter: Reporter, unpack: bool
    ) -> None:
        self._python = python
        self._downloads = downloads
        self._reporter = reporter
        self._write = partial(write_layer, store, unpack=unpack)
        self._turns = threading.Semaphore(_LAYERS_AT_ONCE)
        self._arrivals: dict[LockedFile, Future[Path]] = {}

    @contextmanager
    def downloading(self, files: Iterable[LockedFile]) -> Iterator[None]:
        """Around every `make`, with the files that they need. The longest start first."""
        with cancellable_pool(_CONNECTIONS) as network:
            for file in sorted(files, key=lambda file: -file.size):
                self._arrivals[file] = network.submit(self._downloads.get, file)
            yield

    def make(self, plan: LayerPlan) -> BuiltLayer:
        return self._as_it_arrives(plan) or self._once_here(plan)

    def _once_here(self, plan: LayerPlan) -> BuiltLayer:
        paths = {file: wait_for(self._arrivals[file]) for file in (*plan.files, *plan.beneath)}
        with self._turns, self._reporter.task(f"packing {plan.label}", None) as advance:
            return self._write(partial(_fill, plan, paths, self._python), advance, plan.omit)

    def _as_it_arrives(self, plan: LayerPlan) -> BuiltLayer | None:
        """bzip2 is the slow format, and the one of conda's and PyPI's that reads from its start."""
        file, *others = plan.files
        if others or not file.filename.endswith(".tar.bz2") or self._downloads.has(file):
            return None
        # It waits on the network and so takes no turn. The connections bound the memory instead.
        if file not in list(self._arrivals)[:_CONNECTIONS]:
            return None
        # Unchecked bytes may fail in any way. A true fault comes again with the checked file.
        with suppress(Exception), self._reporter.task(f"packing {plan.label}", None) as advance:
            arriving = Arriving(self._downloads.draft(file), self._arrivals[file], advance)

            def fill(writer: LayerWriter) -> None:
                writer.owner = owner_name(file)
                writer.links_to_follow.update(plan.links_to_follow)
                # A tenth of the usual room to expand in, which is still more than CUDA needs.
                members = partial(bzip2_members, cast(IO[bytes], arriving), file.size // 10)
                add_conda_package(writer, file, members, self._python)
                arriving.confirm()

            return self._write(fill, advance, plan.omit)
        return None


def _fill(plan: LayerPlan, paths: dict[LockedFile, Path], python: str, writer: LayerWriter) -> None:
    if plan.kind == "debian":
        debs = [paths[file] for file in plan.files]
        with translate_archive_errors("A Debian package"):
            if plan.beneath:
                debian.add_to_base(writer, debs, [paths[file] for file in plan.beneath])
            else:
                debian.add_base(writer, debs)
        return
    writer.links_to_follow.update(plan.links_to_follow)
    # Backwards, since the writer keeps a path's first entry and the later package should win.
    for file in reversed(plan.files):
        writer.owner = owner_name(file)
        with translate_archive_errors(file.filename):
            if plan.kind == "conda":
                members = partial(conda_members, paths[file], file.filename)
                add_conda_package(writer, file, members, python)
            else:
                add_wheel(writer, file, paths[file], python)
