"""Reads `.conda` and `.tar.bz2` packages."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from stackbuild.archives.bzip2 import open_bzip2
from stackbuild.archives.safety import read_limited
from stackbuild.archives.streams import decompress, limit_expansion
from stackbuild.archives.tar import Member, read_tar
from stackbuild.archives.zip import open_zip

T = TypeVar("T")

_DOCUMENTS = ("info/index.json", "info/paths.json", "info/link.json")


@dataclass(frozen=True)
class CondaInfo:
    index: dict[str, Any]
    paths: list[dict[str, Any]]
    entry_points: list[str]


def conda_info(members: Iterable[Member]) -> CondaInfo:
    """Reads a package's metadata and stops there, since `info/` comes first."""
    found: dict[str, Any] = {}
    for member, content in members:
        if (name := member.name.removeprefix("./")) in _DOCUMENTS:
            found[Path(name).stem] = _expect(dict, json.loads(read_limited(content)))
            needs_link = found.get("index", {}).get("noarch") == "python"
            if found.keys() >= {"index", "paths"} and ("link" in found or not needs_link):
                break
    if not found.keys() >= {"index", "paths"}:
        raise ValueError("it lacks info/index.json or info/paths.json")
    noarch = _expect(dict, found.get("link", {}).get("noarch", {}))
    paths = [_expect(dict, entry) for entry in _expect(list, found["paths"]["paths"])]
    entry_points = _expect(list, noarch.get("entry_points", []))
    placeholders = (entry.get("prefix_placeholder") or "" for entry in paths)
    for text in (*entry_points, *placeholders, *(entry["_path"] for entry in paths)):
        _expect(str, text)
    return CondaInfo(found["index"], paths, entry_points)


def _expect(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise ValueError(f"its info/ has {value!r:.80} where a {kind.__name__} belongs")
    return value


def conda_members(path: Path, filename: str) -> Iterator[Member]:
    """Yields every member of a package, including `info/`. `filename` gives the format."""
    if filename.endswith(".tar.bz2"):
        with path.open("rb") as file:
            yield from bzip2_members(file, path.stat().st_size)
        return
    with open_zip(path) as archive:
        parts = sorted(name for name in archive.namelist() if name.endswith(".tar.zst"))
        if len(parts) > 2:
            raise ValueError("it has more parts than info and pkg")
        for name in parts:
            with archive.open(name) as part:
                yield from read_tar(decompress(part, name, archive.getinfo(name).compress_size))


def bzip2_members(file: IO[bytes], size: int) -> Iterator[Member]:
    with open_bzip2(file) as stream:
        yield from read_tar(limit_expansion(stream, size))
