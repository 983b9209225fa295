"""Connects the package sources to their solvers, for every command that chooses packages."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path

from stackbuild.base.holds import temporary_folder
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import cancellable_pool
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.recipe import Recipe
from stackbuild.model.stack import Stack
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.resolve.conda.repodata import open_repodata
from stackbuild.resolve.conda.solver import CondaSolver
from stackbuild.resolve.debian.solver import DebianFiles, resolve_debian
from stackbuild.resolve.pypi.index_files import IndexFiles
from stackbuild.resolve.pypi.indexes import Indexes
from stackbuild.resolve.pypi.solver import WheelSolver
from stackbuild.resolve.pypi.uv import CONNECTIONS, Uv
from stackbuild.resolve.wheel_builder import BuildSystem, WheelBuilder


class Solvers(ExitStack):
    """The Debian, conda and wheel solvers. Each opens on first use, and closes with the block.

    `index` is the recipe's own wheel index. The solvers prefer the files of the `keep` locks.
    """

    def __init__(
        self,
        client: Client,
        reporter: Reporter,
        index: str | None = None,
        keep: Sequence[Lock] = (),
        *,
        security: bool = True,
    ) -> None:
        super().__init__()
        self._client = client
        self._mirrors = load_mirrors()
        self._reporter = reporter
        self._keep = keep
        self._security = security
        self.downloads = Downloads(client.settings, self._mirrors, reporter, index=index)
        self.indexes = Indexes(client, self._mirrors, index)
        self.files = IndexFiles(client, self.downloads, reporter, keep)

    @cached_property
    def work(self) -> Path:
        return self.enter_context(temporary_folder())

    @cached_property
    def uv(self) -> Uv:
        return Uv(
            self.indexes, self.files, self.work, self.enter_context(cancellable_pool(CONNECTIONS))
        )

    @cached_property
    def conda(self) -> CondaSolver:
        lists = open_repodata(self._client, self._mirrors, self._reporter)
        return CondaSolver(self.enter_context(lists))

    def debian(self, apt: Sequence[str]) -> DebianFiles:
        return resolve_debian(
            apt, self._client, self._mirrors, self._reporter, security=self._security
        )

    def sandbox(self) -> tuple[LockedFile, ...]:
        return self.conda.host_tool("bubblewrap", [x for lock in self._keep for x in lock.sandbox])

    def wheels(
        self, recipe: Recipe, stack: Stack, builder: WheelBuilder, base: DebianFiles | None = None
    ) -> WheelSolver:
        """Returns a solver that also builds sdists, on the Debian `base` if one is given."""

        @cache
        def system(packages: tuple[str, ...]) -> BuildSystem:
            kept = [file for lock in self._keep for file in lock.conda]
            python = self.conda.solve([f"python {stack.python}.*"], keep=kept)
            debian = base if base and not packages else self.debian(packages)
            extra = debian.extra if packages else ()
            return BuildSystem(
                stack.python, debian.base, python, self.sandbox(), debian.snapshot, extra
            )

        return WheelSolver(
            recipe, stack, self.uv, builder, lambda x: system(tuple(x)), self._reporter, self._keep
        )
