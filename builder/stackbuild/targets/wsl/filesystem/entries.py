"""Makes tar entries for the files that a distro has in addition to its image's."""

import tarfile

from stackbuild.rootfs.scan import LayerEntry
from stackbuild.targets.wsl.places import SCRIPTS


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
    """Returns a script from inside/. Reading it as text undoes the CRLF of a Windows checkout."""
    return file(path, (SCRIPTS / source).read_text(encoding="utf-8"), 0o755)


def text_of(entry: LayerEntry | None) -> str:
    return ((entry and entry.content) or b"").decode(errors="surrogateescape")
