"""Reads sdists, which are tar or zip files."""

from collections.abc import Iterator
from pathlib import Path

from stackbuild.archives.streams import chunks_of, decompress
from stackbuild.archives.tar import read_tar
from stackbuild.archives.zip import open_zip


def sdist_files(path: Path) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yields each file's path and content, and raises if the archive is unsafe to unpack."""
    if path.suffix.lower() == ".zip":
        with open_zip(path) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as content:
                    yield entry.filename, chunks_of(content)
        return
    with path.open("rb") as file:
        for member, chunks in read_tar(decompress(file, path.name, path.stat().st_size)):
            yield member.name, chunks
