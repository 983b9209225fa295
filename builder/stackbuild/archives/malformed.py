"""Turns the many errors that a malformed package can cause into one."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from debian.arfile import ArError
from installer.exceptions import InstallerError

from stackbuild.archives.streams import DAMAGED_STREAM_ERRORS
from stackbuild.base.errors import StackbuildError

ARCHIVE_ERRORS = (
    *(ValueError, KeyError, AssertionError, NotImplementedError, RecursionError),
    *(InstallerError, ArError, zipfile.BadZipFile, zlib.error, *DAMAGED_STREAM_ERRORS),
)


@contextmanager
def translate_archive_errors(package: str) -> Iterator[None]:
    try:
        yield
    except ARCHIVE_ERRORS as error:
        raise StackbuildError(
            "bad-archive",
            f"{package} cannot be installed: {error}.",
            "The download has the expected hash, so choose another version in the recipe.",
        ) from error
