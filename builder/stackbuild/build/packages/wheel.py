"""Installs a wheel into a layer."""

import base64
import hashlib
import os
import posixpath
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, Literal, cast

import installer
from installer.destinations import WheelDestination
from installer.records import Hash, RecordEntry
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang
from isal import isal_zlib

from stackbuild.archives.safety import safe_join
from stackbuild.archives.streams import chunks_of
from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.archives.zip import open_zip
from stackbuild.model import places
from stackbuild.model.lock import LockedFile

# Leaving out a wheel's own bytecode is intended, so users need no warning.
warnings.filterwarnings("ignore", "Skip installing .*__pycache__", RuntimeWarning)


def add_wheel(writer: LayerWriter, file: LockedFile, path: Path, python: str) -> None:
    with open_zip(path) as archive:
        archive.filename = file.filename  # installer reads the name, and `path` is a hash.
        destination = _LayerDestination(writer, archive, file.name, python)
        try:
            installer.install(WheelFile(archive), destination, additional_metadata={})
        except cast(type[Exception], isal_zlib.error) as error:
            raise ValueError(error) from error


def launcher(name: str, module: str, function: str, python: str) -> bytes:
    script = Script(name, module, function, "console")
    return script.generate(places.interpreter(python), "posix")[1]


class _LayerDestination(WheelDestination):
    def __init__(
        self, writer: LayerWriter, archive: zipfile.ZipFile, name: str, python: str
    ) -> None:
        self._writer = writer
        self._archive = archive
        self._python = python
        self._site = places.site_packages(python)
        self._folders = {
            "purelib": self._site,
            "platlib": self._site,
            "scripts": f"{places.PREFIX}/bin",
            "headers": safe_join(f"{places.PREFIX}/include/python{python}", name),
            "data": places.PREFIX,
        }

    def write_script(
        self, name: str, module: str, attr: str, section: Literal["console", "gui"]
    ) -> RecordEntry:
        content = launcher(name, module, attr, self._python)
        return self._write("scripts", name, len(content), [content], executable=True)

    def write_file(
        self, scheme: Scheme, path: str | os.PathLike[str], stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        name = os.fspath(path)
        if scheme == "scripts":
            with fix_shebang(stream, places.interpreter(self._python)) as script:
                content = script.read()
            return self._write(scheme, name, len(content), [content], executable=True)
        # Twice as quick as zlib. zipfile has no public way to choose, and still checks the CRC.
        stream._decompressor = isal_zlib.decompressobj(-15)  # type: ignore[attr-defined]
        size = self._archive.getinfo(stream.name).file_size
        return self._write(scheme, name, size, chunks_of(stream), executable=is_executable)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        marker = posixpath.join(posixpath.dirname(record_file_path), "INSTALLER")
        signature = b"stackbuild\n"
        signed = self._write(scheme, marker, len(signature), [signature], executable=False)
        record = construct_record_file([*records, (scheme, signed)], self._from_site_packages)
        self._writer.small_file(safe_join(self._site, record_file_path), record.read())

    def _from_site_packages(self, scheme: str) -> str | None:
        folder = self._folders[scheme]
        return None if folder == self._site else posixpath.relpath(folder, self._site) + "/"

    def _write(
        self, scheme: str, name: str, size: int, chunks: Iterable[bytes], *, executable: bool
    ) -> RecordEntry:
        digest = hashlib.sha256()

        def hashed() -> Iterator[bytes]:
            for chunk in chunks:
                digest.update(chunk)
                yield chunk

        mode = 0o755 if executable else 0o644
        self._writer.file(safe_join(self._folders[scheme], name), size, hashed(), mode)
        encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        return RecordEntry(name, Hash("sha256", encoded), size)
