"""The store: an OCI layout of named images, and what has been derived from their layers."""

import errno
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import IO, Any

from stackbuild.archives.gzip_writer import GzipSink
from stackbuild.archives.tar import read_tar
from stackbuild.archives.tar_writer import Sink
from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import scratch_path, write_atomically
from stackbuild.base.folders import StoreFolders
from stackbuild.base.settings import Settings
from stackbuild.model import places
from stackbuild.model.image import CONFIG_TYPE, MANIFEST_TYPE, Descriptor, Image, Layer, chain_id
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.model.lock_json import SIZE_LIMIT, lock_from_json
from stackbuild.model.manifest import image_of, read_manifest
from stackbuild.store import locking
from stackbuild.store.garbage import DRAFT, discard, named, unused
from stackbuild.store.inventory import ensure_intact, is_intact, lacks_inventory
from stackbuild.store.layer_reader import open_tar
from stackbuild.store.layout import DamagedStoreError, Layout, as_json, entry_of, hex_of, name_of

FORMAT = 1
_UNAVAILABLE = ("offline", "network", "not-found", "access-denied", "store-unusable")


class Store(StoreFolders):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.home)
        self.settings = settings
        self._layout = Layout(self.layout)
        self.blobs = self._layout.blobs
        if self._stated_format() not in (b"", b"%d" % FORMAT):
            raise StackbuildError(
                "store-too-new",
                f"The store in {self.home} was written by a newer stackbuild.",
                "Upgrade stackbuild, or set STACKBUILD_HOME to another folder.",
            )

    def _stated_format(self) -> bytes:
        """Returns nothing for a new store, or one whose file a power cut has left blank."""
        return self.format_file.read_bytes().strip(b"\0 \r\n") if self.format_file.exists() else b""

    def blob_path(self, digest: str) -> Path:
        return self._layout.blob_path(digest)

    def unpacked_path(self, layer: Layer) -> Path:
        return self.unpacked / hex_of(layer.diff_id)

    def root_path(self, layers: Sequence[Layer]) -> Path:
        return self.roots / chain_id(layers)

    def sandbox_path(self, packages: Iterable[LockedFile]) -> Path:
        """Returns the folder for the lock's bubblewrap, which stacks with the same one share."""
        hashes = " ".join(file.sha256 for file in packages)
        return self.sandboxes / hashlib.sha256(hashes.encode()).hexdigest()

    def has_blob(self, blob: Descriptor) -> bool:
        path = self.blob_path(blob.digest)
        return path.is_file() and path.stat().st_size == blob.size

    def names(self) -> list[str]:
        return sorted(filter(None, map(name_of, self._layout.entries())))

    def images(self) -> list[Image]:
        """Those that can be read. `names` has the damaged ones too."""
        found = []
        for entry in filter(name_of, self._layout.entries()):
            with suppress(DamagedStoreError):
                found.append(self._layout.image(entry))
        return found

    def find(self, name: str) -> Image | None:
        entries = self._layout.entries()
        return next((self._layout.image(e) for e in entries if name_of(e) == name), None)

    def get(self, name: str) -> Image:
        if image := self.find(name):
            return image
        raise InputError(
            "no-image", f"No image is named {name}.", "`stackbuild images` lists what is built."
        )

    def manifest_of(self, image: Image) -> bytes:
        return self._layout.read(image.digest)

    def lock_of(self, image: Image) -> Lock:
        """The lock that an image carries, which is in or near its top layer."""
        for layer in reversed(image.layers):
            if lock := self.lock_in(layer, f"image {image.name}"):
                return lock
        raise StackbuildError(
            "not-a-stack",
            f"The image {image.name} carries no lock, so it is not a stack.",
            f"Remove it with `stackbuild rm {image.name}`.",
        )

    def lock_in(self, layer: Layer, origin: str) -> Lock | None:
        with self.open_layer(layer) as stream:
            for member, content in read_tar(stream):
                if member.name.lstrip("./") == places.LOCK[1:] and member.size <= SIZE_LIMIT:
                    return lock_from_json(b"".join(content).decode(errors="replace"), origin)
        return None

    def open_layer(self, layer: Layer) -> AbstractContextManager[IO[bytes]]:
        """The layer's uncompressed tar."""
        return open_tar(self.blob_path(layer.digest), layer)

    def add_layer(self, write: Callable[[Sink], None]) -> Layer:
        """Compress and keep the tar that `write` produces."""
        with scratch_path(self.blobs) as draft:
            with draft.open("wb") as file, closing(GzipSink(file)) as sink:
                write(sink)
                layer = sink.finish()
            self.keep_blob(draft, layer.digest)
        return layer

    def add_blob(self, digest: str, chunks: Iterable[bytes]) -> None:
        """Keep bytes from elsewhere as they are, if they have this digest."""
        found = hashlib.sha256()
        with scratch_path(self.blobs) as draft:
            with draft.open("wb") as file:
                for chunk in chunks:
                    found.update(chunk)
                    file.write(chunk)
            if found.hexdigest() != hex_of(digest):
                raise StackbuildError(
                    "hash-mismatch",
                    f"The blob {digest} does not have that digest, so it is damaged.",
                    "Get the image again from its source.",
                )
            self.keep_blob(draft, digest)

    def keep_blob(self, draft: Path, digest: str) -> None:
        """Move in a file whose digest the caller has checked."""
        self._layout.keep(draft, digest)

    def save(self, name: str, config: dict[str, Any], layers: Sequence[Layer]) -> Image:
        """Name an image. Until this returns, the name keeps its earlier image."""
        rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
        stored_config = self._layout.add(_canonical(config | {"rootfs": rootfs}), CONFIG_TYPE)
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": as_json(stored_config),
            "layers": [as_json(layer.descriptor) for layer in layers],
        }
        stored = self._layout.add(_canonical(manifest), MANIFEST_TYPE)
        self._point(name, stored)
        return self._layout.image(entry_of(name, stored))

    def adopt(self, name: str, manifest: bytes) -> Image:
        """Name an image from elsewhere, whose blobs are added already. It keeps its digest."""
        try:
            read = read_manifest(manifest)
            if not self.blob_path(read.config.digest).exists():
                raise ValueError("its configuration is missing")
            image = image_of(name, read, self._layout.read(read.config.digest))
            for layer in image.layers:
                if not self.has_blob(layer.descriptor):
                    raise ValueError(f"the layer {layer.digest} is missing, or of another size")
        except ValueError as error:
            hint = "Get the image again from its source."
            raise StackbuildError("bad-image", f"{name} is unusable: {error}.", hint) from None
        self._point(name, self._layout.add(manifest, image.media_type))
        return image

    def remove(self, name: str) -> None:
        try:
            self._point(name, None)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # There is no room even for the new index, so the image's files go before its name.
            with self.try_exclusive() as is_alone:
                staying = [image for image in self.all_images() if image.name != name]
                for path in unused(self, staying) if is_alone else ():
                    discard(path)
            self._point(name, None)

    def in_use(self) -> AbstractContextManager[None]:
        """Keeps `rm` and `prune` from freeing anything, in the store or in the caches."""
        return locking.shared(self.users_lock)

    def try_exclusive(self) -> AbstractContextManager[bool]:
        """Whether the store is not in use. If so, its next user waits for the block's end."""
        return locking.try_exclusive(self.users_lock)

    def ensure_folder(self, folder: Path, fill: Callable[[Path], None]) -> Path:
        """Returns a folder that `fill` makes, and makes again if its files get damaged."""
        if is_intact(folder):
            return folder
        try:
            with self.in_use():
                return ensure_intact(self, folder, fill)
        except StackbuildError as error:
            # What the first release unpacked must go on working where it cannot be made again.
            if error.code in _UNAVAILABLE and lacks_inventory(folder):
                return folder
            raise

    def all_images(self) -> list[Image]:
        """Those that other tools left nameless too. Raises if one is damaged."""
        return [self._layout.image(entry) for entry in self._layout.entries()]

    def collect_garbage(self) -> bool:
        """Free what no image needs. False if the store is in use, and nothing was freed."""
        with self.try_exclusive() as is_alone:
            if is_alone:
                for path in [*unused(self, self.all_images()), *named(self.incoming, DRAFT)]:
                    discard(path)
            return is_alone

    def _point(self, name: str, manifest: Descriptor | None) -> None:
        import filelock

        with self.in_use(), filelock.FileLock(self.index_lock):
            if not self._stated_format():
                write_atomically(self.format_file, b"%d\n" % FORMAT)
            self._layout.point(name, manifest)


def _canonical(document: dict[str, Any]) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
