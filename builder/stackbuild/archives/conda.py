"""Read `.conda` and `.tar.bz2` packages."""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard

from stackbuild.archives.bzip2 import open_bzip2
from stackbuild.archives.tar import Member, read_tar

_DOCUMENTS = ("info/index.json", "info/paths.json", "info/link.json")


@dataclass(frozen=True)
class CondaInfo:
    index: dict[str, Any]
    paths: list[dict[str, Any]]
    entry_points: list[str]


def conda_info(path: Path, filename: str) -> CondaInfo:
    """Reads no further than it must: packages keep `info/` at their start."""
    found: dict[str, Any] = {}
    for member, content in conda_members(path, filename):
        if (name := member.name.removeprefix("./")) in _DOCUMENTS:
            found[Path(name).stem] = json.loads(b"".join(content))
            needs_link = found.get("index", {}).get("noarch") == "python"
            if found.keys() >= {"index", "paths"} and ("link" in found or not needs_link):
                break
    if not found.keys() >= {"index", "paths"}:
        raise ValueError("it lacks info/index.json or info/paths.json")
    entry_points = found.get("link", {}).get("noarch", {}).get("entry_points", [])
    return CondaInfo(found["index"], found["paths"]["paths"], entry_points)


def conda_members(path: Path, filename: str) -> Iterator[Member]:
    """Everything in a package, `info/` included. `filename` tells the format."""
    if filename.endswith(".tar.bz2"):
        with open_bzip2(path) as stream:
            yield from read_tar(stream)
        return
    with zipfile.ZipFile(path) as archive:
        for part in sorted(name for name in archive.namelist() if name.endswith(".tar.zst")):
            decompressor = zstandard.ZstdDecompressor()
            with decompressor.stream_reader(archive.open(part), read_across_frames=True) as reader:
                yield from read_tar(reader)
