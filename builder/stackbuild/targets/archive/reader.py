"""Imports a stack from a tar file into the store, and keeps its digest."""

import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from stackbuild.archives.safety import check_size
from stackbuild.archives.streams import chunks_of
from stackbuild.archives.tar import checked_members, open_tar_file
from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.files import is_file
from stackbuild.base.progress import Reporter, track_progress
from stackbuild.model.image import Image, Layer
from stackbuild.model.lock import Lock
from stackbuild.model.manifest import (
    DOCUMENT_LIMIT,
    digest_of,
    entry_for_linux,
    image_of,
    read_manifest,
)
from stackbuild.recipe.read import is_name
from stackbuild.store.home_packages import reconcile_home
from stackbuild.store.naming import IncomingImage, name_incoming_image, validate_name
from stackbuild.store.store import Store
from stackbuild.targets.archive.docker_save import BAD_ARCHIVE_ERRORS, read_docker_save
from stackbuild.targets.archive.writer import blob_name
from stackbuild.targets.wsl.places import MARKER

_LARGEST_LOCK_LAYER = 8 << 20
"""The lock is in a small layer, so an image without one is refused before it is copied."""
_COPY_AGAIN = "Copy the file again, or export it again."


def import_image(store: Store, path: Path, reporter: Reporter, name: str | None = None) -> Image:
    """Stores the file's image as `name`, or under its lock's name. The store must be in use."""
    chosen = name and validate_name(name)
    with _open_image_file(path) as tar:
        archive = _Archive(tar, path)
        if "index.json" in archive.members:
            incoming, manifest = _from_layout(store, archive, reporter)
            image = store.adopt(name_incoming_image(incoming, chosen, store, reporter), manifest)
        elif "manifest.json" in archive.members:
            incoming = _from_old_format(store, tar, path, reporter)
            name = name_incoming_image(incoming, chosen, store, reporter)
            image = store.save(name, incoming.image.config, incoming.image.layers)
        else:
            raise _not_an_image_error(path, "it has neither index.json nor manifest.json")
    reconcile_home(store, image, reporter)
    return image


def _from_old_format(
    store: Store, tar: tarfile.TarFile, path: Path, reporter: Reporter
) -> IncomingImage:
    reporter.warn(f"{path} is in Docker's old format, so the image gets a new digest.")
    tar.fileobj.seek(0)
    with reporter.task(f"Reading {path.name}", None) as advance:
        chunks = chunks_of(cast(IO[bytes], tar.fileobj))
        config, layers = read_docker_save(store, track_progress(chunks, advance))
    image = Image(path.name, "", "", config, tuple(layers))
    return IncomingImage(image, _find_lock(store, reversed(layers), path))


class _Archive:
    def __init__(self, tar: tarfile.TarFile, path: Path) -> None:
        self.path = path
        self._tar = tar
        self.members = {}
        size = path.stat().st_size
        for member in checked_members(tar):
            check_size(member.offset_data + member.size, size)  # The file may be compressed.
            if member.isfile():
                self.members[member.name.removeprefix("./")] = member

    def open(self, name: str) -> IO[bytes]:
        if name not in self.members:
            raise ValueError(f"it lacks {name}")
        return cast(IO[bytes], self._tar.extractfile(self.members[name]))

    def document(self, digest: str) -> bytes:
        content = self.open(blob_name(digest)).read(DOCUMENT_LIMIT)
        if digest_of(content) != digest:
            raise ValueError(f"the blob {digest} does not have that digest")
        return content


def _from_layout(
    store: Store, archive: _Archive, reporter: Reporter
) -> tuple[IncomingImage, bytes]:
    """Copies the blobs into the store, and returns the image with its manifest."""
    content = archive.open("index.json").read(DOCUMENT_LIMIT)
    while entry := entry_for_linux(content):
        content = archive.document(entry.digest)
    manifest = read_manifest(content)
    config = archive.document(manifest.config.digest)
    image = image_of(archive.path.name, manifest, config)

    with reporter.task(f"Reading {archive.path.name}", image.size) as advance:
        waiting = dict.fromkeys(reversed(image.layers))

        def copy(layer: Layer) -> Layer:
            chunks = chunks_of(archive.open(blob_name(layer.digest)))
            store.add_blob(layer.digest, track_progress(chunks, advance))
            del waiting[layer]
            return layer

        small = [layer for layer in waiting if layer.size <= _LARGEST_LOCK_LAYER]
        lock = _find_lock(store, map(copy, small), archive.path)
        for layer in list(waiting):
            copy(layer)
    store.add_blob(manifest.config.digest, [config])
    return IncomingImage(image, lock), content


def _find_lock(store: Store, layers: Iterable[Layer], path: Path) -> Lock:
    for layer in layers:
        if lock := store.lock_in(layer, f"The lock in {path}"):
            if not is_name(lock.name):
                raise ValueError(f"{lock.name!r} cannot name an image")
            return lock
    hint = "Import an image that stackbuild made. Use `docker load` for other images."
    raise InputError("not-a-stack", f"{path} is not a stack: it contains no lock.", hint)


@contextmanager
def _open_image_file(path: Path) -> Iterator[tarfile.TarFile]:
    if not is_file(path):
        raise InputError("file-unreadable", f"There is no file {path}.", "Check the path.")
    try:
        with _open_tar(path) as tar:
            if (first := tar.next()) and f"/{first.name}" == MARKER:
                hint = "`stackbuild wsl install FILE` installs it."
                raise InputError("not-an-image", f"{path} is a WSL distro.", hint)
            yield tar
    except (tarfile.ReadError, EOFError):
        raise InputError("truncated", f"{path} is cut short.", _COPY_AGAIN) from None
    except BAD_ARCHIVE_ERRORS as error:
        reason = str(error) if isinstance(error, ValueError) else "its parts do not match"
        raise InputError("bad-image", f"{path} is damaged: {reason}.", _COPY_AGAIN) from None
    except StackbuildError as error:
        if error.code not in ("hash-mismatch", "bad-image"):
            raise
        raise InputError(error.code, f"{path}: {error.message}", _COPY_AGAIN) from None


def _open_tar(path: Path) -> tarfile.TarFile:
    try:
        return open_tar_file(path)
    except tarfile.TarError:
        raise _not_an_image_error(path, "it is not a tar file") from None


def _not_an_image_error(path: Path, reason: str) -> InputError:
    hint = "Import a file from `stackbuild export --format oci`, or from `docker save`."
    return InputError("not-an-image", f"{path} is not an image: {reason}.", hint)
