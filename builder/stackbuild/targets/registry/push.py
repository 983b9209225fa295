"""A stack from the store to a registry, sending only the layers that the registry lacks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import sha256_of
from stackbuild.base.progress import Advance, Reporter
from stackbuild.base.workers import run_all
from stackbuild.model.image import Descriptor, Image
from stackbuild.model.manifest import read_manifest
from stackbuild.recipe.catalogue import catalogue
from stackbuild.store.layout import DamagedStoreError, hex_of
from stackbuild.store.store import Store
from stackbuild.targets.registry import blob_locations as sightings
from stackbuild.targets.registry.connection import Connection
from stackbuild.targets.registry.layers import STREAMS, labelled_layers
from stackbuild.targets.registry.reference import Reference
from stackbuild.targets.registry.repository import Repository

_PIECE = 1 << 18
_WORTH_GUESSING = 1 << 20
"""A smaller layer is sent sooner than it is looked for."""


@dataclass(frozen=True)
class Pushed:
    tags: tuple[str, str]
    """The moving one, and the immutable one."""
    moved: int
    """Bytes of blobs that were uploaded."""


def push(
    store: Store, image: Image, connection: Connection, reference: Reference, reporter: Reporter
) -> Pushed:
    """The tags come last, so they never name an image that is not whole."""
    target = Repository(connection, reference.repository, pushing=True)
    manifest = store.manifest_of(image)

    def send(blob: Descriptor, label: str) -> int:
        with reporter.task(label, blob.size) as advance:
            if target.has(blob):
                return 0
            for name in _likely_holders(store, image, reference, blob):
                source = Repository(connection, name)
                with suppress(StackbuildError):  # It is only a guess, and may be closed to us.
                    if source.has(blob) and target.mount(blob, source):
                        return 0
            _upload(target, blob, store.blob_path(blob.digest), advance)
            return blob.size

    blobs = {layer.descriptor: label for layer, label in labelled_layers(image).items()}
    blobs[read_manifest(manifest).config] = "configuration"
    moved = run_all([partial(send, *pair) for pair in blobs.items()], STREAMS)
    tags = reference.version, f"{image.name}-{hex_of(image.digest)[:12]}"
    for tag in reversed(tags):
        # A registry that enforces immutable tags refuses even the same manifest a second time.
        if target.manifest(tag) != manifest:
            target.put_manifest(tag, manifest, image.media_type)
    sightings.remember(store, reference, image)
    return Pushed(tags, sum(moved))


def _likely_holders(store: Store, image: Image, to: Reference, blob: Descriptor) -> list[str]:
    names = list(sightings.holders(store, to, blob.digest))
    if blob.size >= _WORTH_GUESSING:
        # A CI job has no records. Stacks that end alike, as in -cu112, share their CUDA layers.
        ending = f"-{image.name.rpartition('-')[2]}"
        stacks = [i.name for i in store.images() if blob in (x.descriptor for x in i.layers)]
        stacks += [name for name in catalogue() if name.endswith(ending)]
        if image.name in to.repository:
            before, _, after = to.repository.rpartition(image.name)
            names += [f"{before}{stack}{after}" for stack in stacks]
    return [name for name in dict.fromkeys(names) if name != to.repository]


def _upload(target: Repository, blob: Descriptor, path: Path, advance: Advance) -> None:
    if not path.is_file() or path.stat().st_size != blob.size:
        raise DamagedStoreError(path, "it is missing or cut short")
    try:
        target.upload(blob, _Body(path, blob.size, advance))
    except StackbuildError as error:
        # The registry checks every digest, so ours is hashed only once it has been refused.
        if error.code == "registry-failed" and sha256_of(path) != blob.sha256:
            path.unlink()
            raise DamagedStoreError(path, "it does not have its digest") from None
        raise


class _Body:
    """A file of a known length, which requests streams, and can stream again."""

    def __init__(self, path: Path, size: int, advance: Advance) -> None:
        self._path = path
        self._size = size
        self._advance = advance
        self._reported = 0

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while piece := file.read(_PIECE):
                yield piece
                reached = max(self._reported, file.tell())  # After a restart the bar waits.
                self._advance(reached - self._reported)
                self._reported = reached
