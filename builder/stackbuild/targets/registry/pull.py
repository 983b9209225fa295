"""A stack from a registry into the store, with the digest that it was pushed with."""

from dataclasses import dataclass
from functools import partial

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import sha256_of
from stackbuild.base.progress import Advance, Reporter
from stackbuild.base.workers import run_all
from stackbuild.model.image import Descriptor, Image, Layer
from stackbuild.model.lock import Lock
from stackbuild.model.manifest import entry_for_linux, image_of, read_manifest
from stackbuild.net.disk_space import require_room
from stackbuild.net.downloads import sole_use
from stackbuild.net.failures import FetchError
from stackbuild.net.transfer import Transfer
from stackbuild.store.store import Store
from stackbuild.targets.registry import blob_locations as sightings
from stackbuild.targets.registry.layers import STREAMS, labelled_layers
from stackbuild.targets.registry.reference import Reference
from stackbuild.targets.registry.repository import Repository

_SEARCH_BYTES = 8 << 20
"""What may be fetched to find an image's lock, which both builders put in a small top layer."""


@dataclass(frozen=True)
class Offer:
    """A stack in a registry, of which the small parts have arrived."""

    image: Image
    manifest: bytes
    lock: Lock


class Puller:
    """The caller keeps the store in use."""

    def __init__(
        self, store: Store, repository: Repository, reference: Reference, reporter: Reporter
    ) -> None:
        self._store = store
        self._repository = repository
        self._reference = reference
        self._reporter = reporter
        self._moved: list[int] = []

    @property
    def moved(self) -> int:
        """Bytes of blobs that were downloaded."""
        return sum(self._moved)

    def offer(self) -> Offer:
        try:
            content = self._manifest(self._reference.version)
            if entry := entry_for_linux(content):
                content = self._manifest(entry.digest)
            manifest = read_manifest(content)
            image = image_of(str(self._reference), manifest, self._config(manifest.config))
        except ValueError as error:
            raise self._not_a_stack(str(error)) from None
        return Offer(image, content, self._lock(image))

    def lacking(self, offer: Offer) -> int:
        """The bytes still to download. Raises if the disk has no room for them."""
        needed = sum(self._lacking(blob) for blob in {x.descriptor for x in offer.image.layers})
        require_room((self._store.blobs, needed))
        return needed

    def complete(self, offer: Offer, name: str) -> Image:
        jobs = [partial(self._get, *pair) for pair in labelled_layers(offer.image).items()]
        run_all(jobs, STREAMS)
        image = self._store.adopt(name, offer.manifest)
        sightings.remember(self._store, self._reference, image)
        return image

    def _manifest(self, version: str) -> bytes:
        if (content := self._repository.manifest(version)) is None:
            raise StackbuildError(
                "not-found",
                f"{self._repository} has no image with the "
                f"{'digest' if ':' in version else 'tag'} {version}.",
                "Check the repository's name and the tag with whoever published it.",
            )
        return content

    def _config(self, blob: Descriptor) -> bytes:
        path = self._store.blob_path(blob.digest)
        if self._store.has_blob(blob) and sha256_of(path) != blob.sha256:
            path.unlink()
        self._fetch(blob, lambda byte_count: None)
        return path.read_bytes()

    def _lock(self, image: Image) -> Lock:
        allowance = _SEARCH_BYTES
        for layer in reversed(image.layers):
            if layer.size <= allowance:
                allowance -= layer.size
                self._get(layer, "the lock")
                try:
                    if lock := self._store.lock_in(layer, f"The lock in {self._reference}"):
                        return lock
                except InputError as error:
                    if error.code == "lock-invalid":
                        error.hint = "Ask the image's publisher to build it again."
                    raise
        raise self._not_a_stack("it carries no lock")

    def _get(self, layer: Layer, label: str) -> None:
        with self._reporter.task(label, layer.size) as advance:
            self._fetch(layer.descriptor, advance)

    def _fetch(self, blob: Descriptor, advance: Advance) -> None:
        if self._store.has_blob(blob):
            return
        self._store.incoming.mkdir(parents=True, exist_ok=True)
        draft = self._store.incoming / blob.sha256
        with sole_use(draft, advance):
            if self._store.has_blob(blob):  # Whoever we waited for has fetched it.
                return
            draft.touch()
            try:
                client = self._repository.client
                transfer = Transfer(self._repository, blob, draft, advance, client.pause)
                attempt = partial(transfer.complete_from, self._repository.blob_url(blob))
                client.outwait(attempt, lambda: transfer.furthest)
            except FetchError as error:
                if error.code == "hash-mismatch":
                    raise self._repository.corrupt(blob.digest) from None
                error.hint += "\nThe next pull carries on from where this one stopped."
                raise
            self._moved.append(transfer.received)
            self._store.keep_blob(draft, blob.digest)

    def _lacking(self, blob: Descriptor) -> int:
        if self._store.has_blob(blob):
            return 0
        try:
            return max(0, blob.size - (self._store.incoming / blob.sha256).stat().st_size)
        except FileNotFoundError:
            return blob.size

    def _not_a_stack(self, reason: str) -> StackbuildError:
        return StackbuildError(
            "not-a-stack",
            f"{self._reference} is not a stack: {reason}.",
            "Pull an image that stackbuild made. Others are for `docker pull`.",
        )
