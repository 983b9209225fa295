"""Compress a layer, to the same bytes on every run."""

import hashlib
from typing import IO

from isal import isal_zlib

from stackbuild.image.model import Layer

GZIP_LEVEL = 2
"""Within 4% of zlib's level 6 on CUDA's libraries, at 18 times its speed."""
_PRIMER = 16
"""Bytes that are flushed on their own, too few for ISA-L's fast loop to take.

When that loop opens a stream, its output depends on where the compressor lies in memory, and
about one layer in 20,000 gets another digest.
"""


class GzipSink:
    """Compresses into a file, hashing the bytes on both sides."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._compressor = isal_zlib.compressobj(GZIP_LEVEL, wbits=31)
        self._plain = hashlib.sha256()
        self._stored = hashlib.sha256()
        self._is_primed = False

    def write(self, data: bytes, /) -> None:
        self._plain.update(data)
        if data and not self._is_primed:
            self._store(self._compressor.compress(data[:_PRIMER]))
            self._store(self._compressor.flush(isal_zlib.Z_SYNC_FLUSH))
            data, self._is_primed = data[_PRIMER:], True
        self._store(self._compressor.compress(data))

    def finish(self) -> Layer:
        self._store(self._compressor.flush())
        digest, diff_id = (f"sha256:{h.hexdigest()}" for h in (self._stored, self._plain))
        return Layer(digest, diff_id, self._file.tell())

    def _store(self, data: bytes) -> None:
        self._stored.update(data)
        self._file.write(data)
