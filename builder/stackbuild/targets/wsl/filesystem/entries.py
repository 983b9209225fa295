"""Entries that we make ourselves."""

import tarfile
from pathlib import Path

from stackbuild.rootfs.scan import LayerEntry

INSIDE = Path(__file__).parents[1] / "inside"


def file(
    path: str, text: str | bytes, mode: int = 0o644, ids: tuple[int, int] = (0, 0)
) -> LayerEntry:
    content = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    return LayerEntry(path, tarfile.REGTYPE, mode, ids, len(content), content=content)


def folder(path: str, mode: int = 0o755, ids: tuple[int, int] = (0, 0)) -> LayerEntry:
    return LayerEntry(path, tarfile.DIRTYPE, mode, ids)


def link(path: str, target: str) -> LayerEntry:
    return LayerEntry(path, tarfile.SYMTYPE, 0o777, target=target)


def script(path: str, source: str) -> LayerEntry:
    """From `inside/`. It is read as text, which undoes the CRLF of a checkout on Windows."""
    return file(path, (INSIDE / source).read_text(encoding="utf-8"), 0o755)


def text_of(entry: LayerEntry | None) -> str:
    return ((entry and entry.content) or b"").decode(errors="surrogateescape")
