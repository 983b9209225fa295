"""Look for every library as glibc's loader would, and note those that are not there."""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stackbuild.verify.audit.elf import Binary
from stackbuild.verify.audit.rules import is_listed, optional_for
from stackbuild.verify.audit.tree import Tree

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


@dataclass(frozen=True)
class Surroundings:
    """What a library finds around it when Python loads it."""

    inherited: tuple[str, ...] = ()
    """The interpreter's RPATH, which serves every library that has no RUNPATH."""
    folders: tuple[str, ...] = ()
    """LD_LIBRARY_PATH, ld.so.conf and the loader's own."""
    packages: str = ""
    """The folder whose libraries may be loaded ahead, by path, as torch does with its own."""
    has_system: bool = False
    """Whether the C library and its like must be in the tree too."""


@dataclass(frozen=True)
class Request:
    """A library that is opened by name."""

    sonames: tuple[str, ...]
    """Any one of them will do."""
    asker: str
    """A binary's path, or a framework's name."""


@dataclass(frozen=True)
class Absent:
    name: str
    asked_by: tuple[str, ...]
    optional_for: str | None
    """What is lost without it. None if it is required."""


def absent_libraries(
    tree: Tree, paths: Iterable[str], requests: Iterable[Request], around: Surroundings
) -> list[Absent]:
    loader = _Loader(tree, around)
    binaries = tree.binaries()
    linked = {name for binary in binaries.values() for name in binary.needed}

    def order(path: str) -> int:
        """A library is first met through those that link it, for it inherits from them."""
        if optional_for(path, "plugins"):
            return 1
        return 2 if linked & {binaries[path].soname, posixpath.basename(path)} else 0

    for request in requests:
        loader.open_by_name(request)
    for path in sorted(paths, key=order):
        loader.load(path, around.inherited, optional_for(path, "plugins"))
    return sorted(loader.absent(), key=lambda absent: absent.name)


def expanded(folders: Sequence[str], path: str) -> tuple[str, ...]:
    """A binary's search path, less the entries that depend on the current folder."""
    origin = posixpath.dirname(path)
    usable = (f for f in folders if f.startswith("/") or _ORIGIN.match(f))
    return tuple(_ORIGIN.sub(lambda _: origin, folder) for folder in usable)


class _Loader:
    def __init__(self, tree: Tree, around: Surroundings) -> None:
        self._tree = tree
        self._around = around
        self._loaded: set[str] = set()
        self._askers: dict[str, dict[str, str | None]] = {}
        self._preloadable = dict(self._in_packages())

    def load(self, path: str, inherited: tuple[str, ...], use: str | None) -> None:
        """`use` is what the library is for, if it is optional."""
        queue = deque([(path, inherited)])
        while queue:
            path, inherited = queue.popleft()
            opened = self._tree.open(path)
            if not opened or opened[0] in self._loaded:
                continue
            real, binary = opened
            self._loaded.add(real)
            # $ORIGIN is the folder that the library was found in, and not where a link leads.
            folders, inherited = self._search_path(binary, path, inherited)
            for soname in binary.needed:
                if found := self._find(soname, folders):
                    queue.append((found, inherited))
                else:
                    self._note(soname, real, use)

    def open_by_name(self, request: Request) -> None:
        binary = self._tree.entries.get(request.asker)
        asker = binary if isinstance(binary, Binary) else Binary()
        folders, inherited = self._search_path(asker, request.asker, self._around.inherited)
        use = optional_for(request.asker, "plugins")
        for soname in request.sonames:
            if found := self._find(soname, folders):
                self.load(found, inherited, use)
                return
        self._note(request.sonames[0], request.asker, use)

    def absent(self) -> Iterator[Absent]:
        for soname, askers in self._askers.items():
            insisting = [asker for asker, use in askers.items() if use is None]
            shown = tuple(sorted(map(self._tree.shown, insisting or askers)))
            yield Absent(soname, shown, None if insisting else next(iter(askers.values())))

    def _search_path(
        self, binary: Binary, path: str, inherited: tuple[str, ...]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Its own, and what the libraries that it loads inherit."""
        if binary.runpath:
            return expanded(binary.runpath, path), inherited
        folders = (*expanded(binary.rpath, path), *inherited)
        return folders, folders

    def _find(self, soname: str, folders: tuple[str, ...]) -> str | None:
        if "/" in soname:
            return soname if self._tree.open(soname) else None
        paths = (f"{folder}/{soname}" for folder in (*folders, *self._around.folders))
        return next(filter(self._tree.open, paths), self._preloadable.get(soname))

    def _in_packages(self) -> Iterator[tuple[str, str]]:
        for path in sorted(self._tree.entries):
            usable = path.startswith(self._around.packages) and "/stubs/" not in path
            if usable and (opened := self._tree.open(path)):
                yield opened[1].soname or posixpath.basename(path), path

    def _note(self, soname: str, asker: str, use: str | None) -> None:
        expected_of_the_host = not self._around.has_system and is_listed(soname, "system")
        if not expected_of_the_host and not is_listed(soname, "driver"):
            self._askers.setdefault(soname, {})[asker] = use or optional_for(soname, "libraries")
