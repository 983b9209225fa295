"""An OCI layout on disk: blobs by digest, and an index that names manifests."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import move_into_place, scratch_path, sync, write_atomically
from stackbuild.model.image import INDEX_TYPE, NAME_ANNOTATION, Descriptor, Image
from stackbuild.model.manifest import DIGEST, digest_of, image_of, read_manifest

Entry = dict[str, Any]

_SHARING_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)


class DamagedStoreError(StackbuildError):
    def __init__(self, path: Path, reason: Exception | str) -> None:
        super().__init__(
            "store-damaged",
            f"{path} is damaged: {reason}",
            "Build or pull the stack again. If this error stays, delete that file first.",
        )


class Layout:
    def __init__(self, folder: Path) -> None:
        self.blobs = folder / "blobs" / "sha256"
        self._marker = folder / "oci-layout"
        self._index = folder / "index.json"

    def blob_path(self, digest: str) -> Path:
        return self.blobs / hex_of(digest)

    def keep(self, draft: Path, digest: str) -> None:
        """Moves in a file that is known to have this digest."""
        self.blobs.mkdir(parents=True, exist_ok=True)
        sync(draft)
        try:
            draft.replace(self.blob_path(digest))
        except PermissionError:
            # Windows cannot replace the same blob while another build reads it.
            if self.blob_path(digest).exists():
                draft.unlink()
            else:
                move_into_place(draft, self.blob_path(digest))

    def add(self, content: bytes, media_type: str) -> Descriptor:
        with scratch_path(self.blobs) as draft:
            draft.write_bytes(content)
            self.keep(draft, digest := digest_of(content))
        return Descriptor(digest, len(content), media_type)

    def read(self, digest: str) -> bytes:
        """A manifest or a configuration."""
        path = self.blob_path(digest)
        with _reading(path):
            content = path.read_bytes()
        if digest_of(content) != digest:
            raise DamagedStoreError(path, "it does not have its digest")
        return content

    def entries(self) -> list[Entry]:
        if not self._index.exists():
            return []
        with _reading(self._index):
            entries = json.loads(_read_patiently(self._index))["manifests"] or []
            return sorted(entries, key=name_of)

    def image(self, entry: Entry) -> Image:
        with _reading(self._index):
            path = self.blob_path(entry["digest"])
        with _reading(path):
            manifest = read_manifest(self.read(entry["digest"]))
            return image_of(name_of(entry), manifest, self.read(manifest.config.digest))

    def point(self, name: str, manifest: Descriptor | None) -> None:
        """Gives `name` to a manifest, or to none. The caller keeps other writers away."""
        entries = [entry for entry in self.entries() if name_of(entry) != name]
        if manifest:
            entries.append(entry_of(name, manifest))
            sync(self.blobs)  # A power cut must leave no name for blobs that are not there.
        entries.sort(key=name_of)
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries}
        if not self._marker.exists():
            write_atomically(self._marker, b'{"imageLayoutVersion":"1.0.0"}')
        write_atomically(self._index, json.dumps(index, indent=2).encode())


def hex_of(digest: str) -> str:
    """A digest as a file name. Other tools write to the layout too, so it is checked."""
    if not re.fullmatch(DIGEST, digest):
        raise StackbuildError(
            "bad-digest", f"{digest!r} is not a sha256 digest.", "Build the image again."
        )
    return digest.removeprefix("sha256:")


def name_of(entry: Entry) -> str:
    return cast(str, entry.get("annotations", {}).get(NAME_ANNOTATION, ""))


def as_json(blob: Descriptor) -> Entry:
    return {"mediaType": blob.media_type, "digest": blob.digest, "size": blob.size}


def entry_of(name: str, manifest: Descriptor) -> Entry:
    return as_json(manifest) | {"annotations": {NAME_ANNOTATION: name}}


def _read_patiently(path: Path) -> bytes:
    """Windows refuses to open a file while it is being replaced."""
    for pause in _SHARING_PAUSES:
        try:
            return path.read_bytes()
        except PermissionError:
            time.sleep(pause)
    return path.read_bytes()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedStoreError(path, error) from error
