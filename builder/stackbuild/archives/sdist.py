"""Checks that an sdist is safe before uv unpacks it."""

from pathlib import Path

from stackbuild.archives.streams import decompress
from stackbuild.archives.tar import read_tar
from stackbuild.archives.zip import open_zip


def check_sdist(path: Path) -> None:
    if path.suffix.lower() == ".zip":
        with open_zip(path):
            return
    with path.open("rb") as file:
        for _ in read_tar(decompress(file, path.name, path.stat().st_size)):
            pass
