"""The store: an OCI layout of named images, and what has been derived from their layers."""

import hashlib
import json
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from isal import igzip, isal_zlib

from stackbuild.archives.tar import read_tar
from stackbuild.errors import InputError, StackbuildError
from stackbuild.files import scratch, write_atomically
from stackbuild.image import places
from stackbuild.image.gzip_sink import GzipSink
from stackbuild.image.holds import unless_held
from stackbuild.image.model import (
    CONFIG_TYPE,
    INDEX_TYPE,
    MANIFEST_TYPE,
    NAME_ANNOTATION,
    Image,
    Layer,
)
from stackbuild.image.writer import Sink
from stackbuild.lock.file import lock_from_json
from stackbuild.lock.model import Lock
from stackbuild.settings import Settings

if TYPE_CHECKING:
    import filelock  # Imported where it is used: it is slow to load, and `run` takes no lock.

FORMAT = 1
_InflateError = cast(type[Exception], isal_zlib.error)  # Its type stub calls it an instance.


class Store:
    def __init__(self, settings: Settings) -> None:
        self.home = settings.home
        self.layout = self.home / "images"
        self.layer_records = self.home / "layers"
        self.unpacked = self.home / "unpacked"
        self.roots = self.home / "roots"
        self._blobs = self.layout / "blobs" / "sha256"
        self._index = self.layout / "index.json"
        self._format = self.home / "format"
        if self._format.exists() and self._format.read_bytes().strip() != b"%d" % FORMAT:
            raise StackbuildError(
                "store-too-new",
                f"The store in {self.home} was written by a newer stackbuild.",
                "Upgrade stackbuild, or set STACKBUILD_HOME to another folder.",
            )

    def blob_path(self, digest: str) -> Path:
        return self._blobs / hex_of(digest)

    def stack_folder(self, name: str) -> Path:
        """The user's own data for a stack. It outlives rebuilds."""
        return self.home / "stacks" / name

    def names(self) -> list[str]:
        return sorted(filter(None, map(_name_of, self._entries())))

    def images(self) -> list[Image]:
        return [self.get(name) for name in self.names()]

    def find(self, name: str) -> Image | None:
        return next((self._image(e) for e in self._entries() if _name_of(e) == name), None)

    def get(self, name: str) -> Image:
        if image := self.find(name):
            return image
        raise InputError(
            "no-image", f"No image is named {name}.", "`stackbuild images` lists what is built."
        )

    def lock_of(self, image: Image) -> Lock:
        """The lock that an image carries, which is in or near its top layer."""
        for layer in reversed(image.layers):
            with self.open_layer(layer) as stream:
                for member, content in read_tar(stream):
                    if member.name.lstrip("./") == places.LOCK[1:]:
                        return lock_from_json(b"".join(content).decode(), f"image {image.name}")
        raise StackbuildError(
            "not-a-stack",
            f"The image {image.name} carries no lock, so it is not a stack.",
            f"Remove it with `stackbuild rm {image.name}`.",
        )

    def add_layer(self, write: Callable[[Sink], None]) -> Layer:
        """Compress and keep the tar that `write` produces."""
        with scratch(self._blobs) as draft:
            with draft.open("wb") as file:
                sink = GzipSink(file)
                write(sink)
                layer = sink.finish()
            try:
                draft.replace(self.blob_path(layer.digest))
            except PermissionError:
                # Windows cannot replace the same blob while another build reads it.
                if not self.blob_path(layer.digest).exists():
                    raise
        return layer

    @contextmanager
    def open_layer(self, layer: Layer) -> Iterator[IO[bytes]]:
        """The layer's uncompressed tar."""
        path = self.blob_path(layer.digest)
        if not path.exists():
            raise _damaged(path, "it is missing")
        opener: Any = igzip.open if layer.media_type.endswith("gzip") else open
        try:
            with opener(path, "rb") as stream:
                yield stream
        except (EOFError, igzip.BadGzipFile, _InflateError, tarfile.TarError) as error:
            # Without the blob, the next build makes the layer again.
            path.unlink(missing_ok=True)
            raise _damaged(path, error) from error

    def save(self, name: str, config: dict[str, Any], layers: Sequence[Layer]) -> Image:
        """Name an image. Until this returns, the name keeps its earlier image."""
        rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self._add_document(CONFIG_TYPE, config | {"rootfs": rootfs}),
            "layers": [
                {"mediaType": layer.media_type, "digest": layer.digest, "size": layer.size}
                for layer in layers
            ],
        }
        entry = self._add_document(MANIFEST_TYPE, manifest)
        entry["annotations"] = {NAME_ANNOTATION: name}
        self._set_entry(name, entry)
        return self._image(entry)

    def remove(self, name: str) -> None:
        self._set_entry(name, None)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps `collect_garbage` away from a build, or from a stack that is being unpacked."""
        with self._users() as users, users.read_lock():
            yield

    def collect_garbage(self) -> bool:
        """Free what no image needs. False if the store is in use, and nothing was freed."""
        import filelock

        try:
            with self._users() as users, users.write_lock(blocking=False):
                self._sweep([self._image(entry) for entry in self._entries()])
        except filelock.Timeout:
            return False
        return True

    def _sweep(self, images: list[Image]) -> None:
        layers = [layer for image in images for layer in image.layers]
        digests = [digest for image in images for digest in (image.digest, image.config_digest)]
        _keep_only(self._blobs, {*map(hex_of, digests), *(hex_of(x.digest) for x in layers)})
        _keep_only(self.unpacked, {hex_of(layer.diff_id) for layer in layers})
        wanted = {chain_id(image.layers) for image in images}
        for root in [path for path in self.roots.glob("*") if path.name not in wanted]:
            unless_held(root, _delete)
        records = self.layer_records.glob("*.json")
        blobs = {layer.digest for layer in layers}
        _keep_only(self.layer_records, {path.name for path in records if _layer_in(path) in blobs})

    @contextmanager
    def _users(self) -> Iterator["filelock.ReadWriteLock"]:
        import sqlite3

        import filelock

        self.home.mkdir(parents=True, exist_ok=True)
        path = self.home / "users.lock"
        try:
            yield filelock.ReadWriteLock(path)
        except sqlite3.Error as error:
            raise StackbuildError(
                "store-unusable",
                f"Cannot lock {path}: {error}.",
                "Delete that file, or set STACKBUILD_HOME to a writable folder on a local disk.",
            ) from error

    def _entries(self) -> list[dict[str, Any]]:
        if not self._index.exists():
            return []
        with _reading(self._index):
            entries = _read_json(self._index)["manifests"] or []
            return sorted(entries, key=_name_of)

    def _set_entry(self, name: str, entry: dict[str, Any] | None) -> None:
        import filelock

        with filelock.FileLock(self.home / "index.lock"):
            entries = [other for other in self._entries() if _name_of(other) != name]
            entries = sorted([*entries, entry] if entry else entries, key=_name_of)
            index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}
            write_atomically(self._format, b"%d\n" % FORMAT)
            write_atomically(self.layout / "oci-layout", b'{"imageLayoutVersion":"1.0.0"}')
            write_atomically(self._index, json.dumps(index, indent=2).encode())

    def _image(self, entry: dict[str, Any]) -> Image:
        manifest = _read_json(self.blob_path(entry["digest"]))
        config = _read_json(self.blob_path(manifest["config"]["digest"]))
        diff_ids = config["rootfs"]["diff_ids"]
        layers = tuple(
            Layer(stored["digest"], diff_id, stored["size"], stored["mediaType"])
            for stored, diff_id in zip(manifest["layers"], diff_ids, strict=True)
        )
        return Image(_name_of(entry), entry["digest"], manifest["config"]["digest"], config, layers)

    def _add_document(self, media_type: str, document: dict[str, Any]) -> dict[str, Any]:
        content = json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        write_atomically(self.blob_path(digest), content)
        return {"mediaType": media_type, "digest": digest, "size": len(content)}


def hex_of(digest: str) -> str:
    """A digest as a file name. Other tools write to the layout too, so it is checked."""
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise StackbuildError(
            "bad-digest", f"{digest!r} is not a sha256 digest.", "Build the image again."
        )
    return digest.removeprefix("sha256:")


def chain_id(layers: Sequence[Layer]) -> str:
    """Names the file system that `layers` add up to."""
    return hashlib.sha256(" ".join(layer.diff_id for layer in layers).encode()).hexdigest()


def _name_of(entry: dict[str, Any]) -> str:
    return cast(str, entry.get("annotations", {}).get(NAME_ANNOTATION, ""))


def _layer_in(record: Path) -> str | None:
    """A record is only a cache, so a damaged one is garbage."""
    try:
        return cast(str, json.loads(record.read_bytes())["layer"]["digest"])
    except (ValueError, KeyError, TypeError):
        return None


def _read_json(path: Path) -> Any:
    with _reading(path):
        return json.loads(path.read_bytes())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: Exception | str) -> StackbuildError:
    return StackbuildError(
        "store-damaged",
        f"{path} is damaged: {error}",
        "Build the stack again. If this error stays, delete that file first.",
    )


def _keep_only(folder: Path, names: set[str]) -> None:
    for path in list(folder.glob("*")):
        if path.name not in names:
            _delete(path)


def _delete(path: Path) -> None:
    # Moved aside first: a half-deleted folder must never pass for a whole one.
    with scratch(path.parent) as doomed:
        path.replace(doomed)
