"""Entries that we make ourselves."""

import tarfile
from pathlib import Path

from stackbuild.rootfs.entries import Entry

INSIDE = Path(__file__).parents[1] / "inside"


def file(path: str, text: str | bytes, mode: int = 0o644, ids: tuple[int, int] = (0, 0)) -> Entry:
    content = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    return Entry(path, tarfile.REGTYPE, mode, ids, len(content), content=content)


def folder(path: str, mode: int = 0o755, ids: tuple[int, int] = (0, 0)) -> Entry:
    return Entry(path, tarfile.DIRTYPE, mode, ids)


def link(path: str, target: str) -> Entry:
    return Entry(path, tarfile.SYMTYPE, 0o777, target=target)


def script(path: str, source: str) -> Entry:
    """From `inside/`. It is read as text, which undoes the CRLF of a checkout on Windows."""
    return file(path, (INSIDE / source).read_text(encoding="utf-8"), 0o755)


def text_of(entry: Entry | None) -> str:
    return ((entry and entry.content) or b"").decode(errors="surrogateescape")
