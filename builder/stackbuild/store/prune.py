"""What can be deleted without losing an image or a user's file, by what it costs to get back."""

import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import SCRATCH_NAME
from stackbuild.base.folders import CacheFolders
from stackbuild.base.holds import TEMPORARY_PREFIX, TEMPORARY_SUFFIX, is_held
from stackbuild.base.progress import Reporter
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.store.garbage import DRAFT, HASH, discard, named, recorded, trees_of, unused
from stackbuild.store.layout import DamagedStoreError
from stackbuild.store.store import Store
from stackbuild.store.usage import Sizes

ABANDONED_AFTER_DAYS = 30
_KEY = "[0-9a-f]{16}"
_INDEXES = ("repodata", "debian", "conda-python", "conda-solved", "wheel-metadata")
_OTHER_TEMPORARY_FOLDERS = ("/var/tmp", "/mnt/wsl")


@dataclass(frozen=True)
class Reclaimable:
    kind: str
    what: str
    is_expensive: bool
    """Whether getting it back takes the network, or many minutes."""
    paths: tuple[Path, ...]


def find_reclaimable(
    store: Store, kernel_key: Callable[[Lock], str], lab_key: Callable[[], str]
) -> list[Reclaimable]:
    """None is held by a running stack. Only the store's lock keeps a build's drafts out."""
    images, cache = store.images(), store.settings.cache
    drafts = [*named(store.incoming, DRAFT), *named(CacheFolders(cache).unfinished, DRAFT)]
    abandoned = [draft for draft in drafts if _is_abandoned(draft)]
    unfinished = [draft for draft in drafts if draft not in abandoned]
    scratch = list(_scratch(store, cache))
    unnamed = [path for path in _unnamed(store) if path not in scratch]
    pulled = _pulled_so_far(store, unnamed, unfinished)
    outdated, current = _side_folders(store, images, kernel_key, lab_key)

    def spare(kind: str, what: str, paths: Iterable[Path], *, dear: bool = False) -> Reclaimable:
        return Reclaimable(kind, what, dear, tuple(filter(_is_free, dict.fromkeys(paths))))

    return [
        spare("scratch", "leftovers of stopped commands", [*scratch, *abandoned]),
        spare("unused", "layers that no image has", (x for x in unnamed if x not in pulled)),
        spare("unpacked", "unpacked files, which the next run makes again", _idle(store, images)),
        spare("outdated", "outdated JupyterLab, kernels and sandboxes", outdated),
        spare(
            "downloads",
            "downloaded packages",
            named(CacheFolders(cache).downloads, HASH),
            dear=True,
        ),
        spare("unfinished", "unfinished downloads and pulls", [*unfinished, *pulled], dear=True),
        spare("indexes", "package lists and the solvers' caches", _indexes(cache), dear=True),
        spare("jupyter", "JupyterLab", current, dear=True),
        spare("jit", "GPU code that the driver compiled", named(cache, "cuda-jit"), dear=True),
    ]


def _is_free(path: Path) -> bool:
    with suppress(OSError):  # It is gone, or another user's.
        return path.is_symlink() or not (path.is_dir() and is_held(path))
    return False


def _is_abandoned(draft: Path) -> bool:
    with suppress(FileNotFoundError):
        status = draft.stat()
        return not status.st_size or time.time() - status.st_mtime > ABANDONED_AFTER_DAYS * 86400
    return False


def _scratch(store: Store, cache: Path) -> Iterator[Path]:
    folders = [store.home, store.layout, store.blobs, store.layer_records, store.unpacked]
    folders += [store.roots, store.sandboxes, store.jupyter]
    folders += [*store.home.glob("stacks/*/kernels"), *store.home.glob("registries/*")]
    caches = ("downloads", "unfinished", *_INDEXES)
    for folder in (*folders, *(cache / name for name in caches)):
        yield from named(folder, SCRATCH_NAME)
    yield from _temporary_folders()


def _temporary_folders() -> Iterator[Path]:
    """Those with our kind of name, of this user, and private as `temporary_folder` makes them."""
    # A TMPDIR is taken for the only place, as it is when folders are made.
    others = () if "TMPDIR" in os.environ or sys.platform == "win32" else _OTHER_TEMPORARY_FOLDERS
    for parent in (tempfile.gettempdir(), *others):
        for path in named(Path(parent), rf"{TEMPORARY_PREFIX}\w{{8}}\{TEMPORARY_SUFFIX}"):
            with suppress(OSError):
                if _is_private_folder(path.lstat()):
                    yield path


def _is_private_folder(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # Each user has a temporary folder of their own.
        return stat.S_ISDIR(status.st_mode)
    return (status.st_uid, status.st_mode & ~stat.S_ISGID) == (os.getuid(), stat.S_IFDIR | 0o700)


def _unnamed(store: Store) -> list[Path]:
    try:
        return unused(store, store.all_images())
    except DamagedStoreError:  # Any layer might be the damaged image's.
        return []


def _pulled_so_far(store: Store, unnamed: Sequence[Path], unfinished: Sequence[Path]) -> list[Path]:
    """While a pull is unfinished, any layer that no build made may be one that it has."""
    if not any(draft.parent == store.incoming for draft in unfinished):
        return []
    made = set(recorded(store).values())
    return [x for x in unnamed if x.parent == store.blobs and f"sha256:{x.name}" not in made]


def _idle(store: Store, images: Sequence[Image]) -> list[Path]:
    """An editor reads a stack's library where it is unpacked, whether or not the stack runs."""
    trees: list[Path] = []
    busy: set[Path] = set()
    for image in images:
        own = trees_of(store, image)
        trees += [path for path in own if path.exists()]
        has_editor = (store.stack_editor(image.name) / "lib").is_symlink()
        # Without its blob, an unpacked layer is the only copy.
        is_whole = all(store.has_blob(layer.descriptor) for layer in image.layers)
        if has_editor or not is_whole or not _is_free(own[0]):
            busy.update(own)
    return [path for path in trees if path not in busy]


def _side_folders(
    store: Store,
    images: Sequence[Image],
    kernel_key: Callable[[Lock], str],
    lab_key: Callable[[], str],
) -> tuple[list[Path], list[Path]]:
    """Those that nothing would use again, and today's JupyterLab."""
    kernels = [x for folder in store.home.glob("stacks/*/kernels") for x in named(folder, _KEY)]
    # A stack may still be running whose image was removed, and with it the lock.
    is_running = not all(map(_is_free, named(store.roots, HASH)))
    small = [*kernels, *([] if is_running else named(store.sandboxes, HASH))]
    if len(images) < len(store.names()):  # What a damaged image needs is unknown.
        small = []
    needed = set()
    for name, lock in _locks(store, images) if small else ():
        needed.add(store.stack_kernels(name) / kernel_key(lock))
        needed.add(store.sandbox_path(lock.sandbox))
    current = []
    if labs := named(store.jupyter, _KEY):
        current = [lab for lab in labs if lab.name == lab_key()]
    return [path for path in (*small, *labs) if path not in (*needed, *current)], current


def _locks(store: Store, images: Sequence[Image]) -> Iterator[tuple[str, Lock]]:
    for image in images:
        with suppress(StackbuildError):  # It is damaged, or no stack.
            yield image.name, store.lock_of(image)


def _indexes(cache: Path) -> Iterator[Path]:
    for name in _INDEXES:
        yield from named(cache / name, rf"{HASH}(\.[\w.-]+)?")
    yield from named(cache, "uv")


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


def amounts(spares: Sequence[Reclaimable], sizes: Sizes) -> list[Amount]:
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
    find: Callable[[Store], list[Reclaimable]],
    reporter: Reporter,
    *,
    everything: bool,
    dry_run: bool,
) -> Pruned:
    with nullcontext(True) if dry_run else store.try_exclusive() as is_alone:
        if not is_alone:
            raise StackbuildError(
                "store-in-use",
                "Another stackbuild command is using the store, so nothing was freed.",
                "Try again when its build, download, test or export has ended.",
            )
        spares, sizes = find(store), Sizes()
        going = [spare for spare in spares if everything or not spare.is_expensive]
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
