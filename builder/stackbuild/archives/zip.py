"""Opens a zip after checking its table of contents, whose sizes zipfile then enforces."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stackbuild.archives.safety import UnsafeArchiveError, check_count, check_size, safe_join

# zipfile decodes the other methods without limiting memory, and package indexes refuse them.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 1


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        size = path.stat().st_size
        check_count(len(entries))
        check_size(sum(entry.file_size for entry in entries), size)
        if sum(entry.compress_size for entry in entries) > size:
            raise UnsafeArchiveError("its entries overlap, or run past its end")
        for entry in entries:
            name = safe_join("", entry.filename.replace("\\", "/"))
            if entry.compress_type not in _METHODS or entry.flag_bits & _ENCRYPTED:
                raise UnsafeArchiveError(f"its entry {name!r:.200} is not stored or deflated")
        yield archive
