"""One error for every way in which a package's archive can be wrong."""

import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import zstandard
from debian.arfile import ArError
from installer.exceptions import InstallerError

from stackbuild.base.errors import StackbuildError

ARCHIVE_ERRORS = (
    *(ValueError, KeyError, EOFError, AssertionError, InstallerError, ArError),
    *(gzip.BadGzipFile, NotImplementedError, RecursionError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstandard.ZstdError),
)


@contextmanager
def translate_archive_errors(culprit: str) -> Iterator[None]:
    try:
        yield
    except ARCHIVE_ERRORS as error:
        raise StackbuildError(
            "bad-archive",
            f"{culprit} cannot be installed: {error}.",
            "It has the expected hash, so choose another version in the recipe.",
        ) from error
