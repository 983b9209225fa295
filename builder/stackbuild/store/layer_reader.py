"""The tar inside a stored layer."""

import hashlib
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import zstandard
from isal import igzip, isal_zlib

from stackbuild.archives.safety import UnsafeArchiveError, limit_expansion
from stackbuild.base.errors import StackbuildError
from stackbuild.base.files import CHUNK, sha256_of
from stackbuild.model.image import Layer
from stackbuild.store.layout import DamagedStoreError

_InflateError = cast(type[Exception], isal_zlib.error)  # Its type stub calls it an instance.
UNREADABLE = (EOFError, igzip.BadGzipFile, _InflateError, zstandard.ZstdError, tarfile.TarError)


def open_blob(path: Path) -> IO[bytes]:
    """Opens a stored blob, which any reader that finds it damaged may delete at any moment."""
    try:
        return path.open("rb")
    except FileNotFoundError:
        raise DamagedStoreError(path, "it is missing") from None


def drop_blob(path: Path, fault: str) -> DamagedStoreError:
    """Deletes a damaged blob, so that the next build or pull gets it again. Returns the error."""
    with suppress(OSError):  # Another reader has deleted it, or on Windows still has it open.
        path.unlink()
    return DamagedStoreError(path, fault)


@contextmanager
def open_tar(path: Path, layer: Layer) -> Iterator[IO[bytes]]:
    try:
        with open_blob(path) as file, _decompressed(file, layer.media_type) as stream:
            yield limit_expansion(stream, os.fstat(file.fileno()).st_size)
    except UnsafeArchiveError as error:
        raise unsafe_layer(layer, error) from error
    except UNREADABLE as error:
        raise _blame(path, layer, f"cannot be read: {error}") from error


@contextmanager
def open_checked_tar(path: Path, layer: Layer) -> Iterator[IO[bytes]]:
    """Raises at the end unless the tar has the layer's diff_id."""
    with open_tar(path, layer) as stream:
        hashed = _Hashed(stream)
        yield cast(IO[bytes], hashed)
        while hashed.read(CHUNK):  # A tar's reader stops short of the padding.
            pass
    if f"sha256:{hashed.digest.hexdigest()}" != layer.diff_id:
        raise _blame(path, layer, "does not hold the files that its diff_id names")


def unsafe_layer(layer: Layer, error: Exception) -> StackbuildError:
    return StackbuildError(
        "bad-archive",
        f"The layer {layer.digest} cannot be unpacked safely: {error}.",
        "Remove the image with `stackbuild rm`, and build it again.",
    )


class _Hashed:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.digest = hashlib.sha256()

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.digest.update(data)
        return data


def _decompressed(file: IO[bytes], media_type: str) -> IO[bytes]:
    if media_type.endswith("gzip"):
        return cast(IO[bytes], igzip.open(file))
    if media_type.endswith("zstd"):
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return file


def _blame(path: Path, layer: Layer, fault: str) -> StackbuildError:
    """A blob that has its digest is kept, since other images may describe it rightly."""
    with suppress(FileNotFoundError):  # Another reader has found the same damage.
        if sha256_of(path) == layer.descriptor.sha256:
            return StackbuildError(
                "bad-image",
                f"The layer {layer.digest} {fault}.",
                "The image was made that way. Ask its publisher to build it again.",
            )
    return drop_blob(path, f"it {fault}")
