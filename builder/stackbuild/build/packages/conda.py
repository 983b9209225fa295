"""Installs a conda package into a layer."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from stackbuild.archives.conda import conda_info
from stackbuild.archives.safety import read_limited, safe_join
from stackbuild.archives.tar import Member
from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.build.packages.wheel import launcher
from stackbuild.model import places
from stackbuild.model.lock import LockedFile

_PREFIX = places.PREFIX.encode()


def add_conda_package(
    writer: LayerWriter, file: LockedFile, members: Callable[[], Iterator[Member]], python: str
) -> None:
    """Installs a package. Each call of `members` must read it from its start."""
    info = conda_info(members())
    is_noarch_python = info.index.get("noarch") == "python"
    relocated = {entry["_path"]: entry for entry in info.paths if entry.get("prefix_placeholder")}

    def target(name: str) -> str:
        top, _, rest = name.partition("/")
        if is_noarch_python and top == "site-packages":
            return safe_join(places.site_packages(python), rest)
        if is_noarch_python and top == "python-scripts":
            return safe_join(f"{places.PREFIX}/bin", rest)
        if top == "info":
            licence = rest.partition("licenses/")[2] or rest
            return safe_join(f"{places.LICENSES}/{file.name}", licence)
        return safe_join(places.PREFIX, name)

    installed = []
    for member, content in members():
        name = safe_join("", member.name)
        if member.isdir() or not _is_wanted(name):
            continue
        mode = 0o755 if member.mode & 0o100 else 0o644
        if member.issym() or member.islnk():
            writer.copy_link(member, target(name), target)
        elif name in relocated:
            writer.file(target(name), *_relocate(relocated[name], member.size, content), mode)
        else:
            writer.file(target(name), member.size, content, mode)
        installed.append(target(name))
    for entry_point in info.entry_points if is_noarch_python else ():
        command, module, function = re.split(r"\s*[=:]\s*", entry_point.strip())
        installed.append(safe_join(f"{places.PREFIX}/bin", command))
        writer.small_file(installed[-1], launcher(command, module, function, python), 0o755)
    _write_record(writer, file, info.index, installed)


def _is_wanted(name: str) -> bool:
    if name.startswith("info/"):
        return name.startswith(("info/licenses/", "info/LICENSE"))
    # A package's bytecode is tied to file times that we do not keep.
    return "/__pycache__/" not in name


def _relocate(
    entry: dict[str, Any], size: int, content: Iterable[bytes]
) -> tuple[int, Iterable[bytes]]:
    """Replaces the package's placeholder with the stack's prefix, and returns size and content."""
    placeholder = entry["prefix_placeholder"].encode()
    if entry.get("file_mode") != "binary":
        text = read_limited(content).replace(placeholder, _PREFIX)
        return len(text), [text]
    if len(placeholder) < len(_PREFIX):
        raise ValueError(f"{entry['_path']} has no room for the prefix {places.PREFIX}")
    return size, relocate_binary(content, placeholder)


def relocate_binary(chunks: Iterable[bytes], placeholder: bytes) -> Iterator[bytes]:
    """Shortens each C string that holds `placeholder`, and pads it so that no offset moves."""
    string = re.compile(re.escape(placeholder) + rb"[^\0]*(?=\0)")

    def shorten(match: re.Match[bytes]) -> bytes:
        return match[0].replace(placeholder, _PREFIX).ljust(len(match[0]), b"\0")

    unfinished = b""
    for chunk in chunks:
        finished, end, unfinished = (unfinished + chunk).rpartition(b"\0")
        yield string.sub(shorten, finished + end)
    yield unfinished


def _write_record(
    writer: LayerWriter, file: LockedFile, index: dict[str, Any], paths: list[str]
) -> None:
    """Writes the conda-meta record, from which conda and scanners learn what is installed."""
    record = index | {
        "channel": "conda-forge",
        "fn": file.filename,
        "sha256": file.sha256,
        "size": file.size,
        "files": sorted(path.removeprefix(f"{places.PREFIX}/") for path in paths),
    }
    stem = file.filename.removesuffix(".conda").removesuffix(".tar.bz2")
    content = json.dumps(record, indent=1, sort_keys=True).encode()
    writer.small_file(f"{places.PREFIX}/conda-meta/{stem}.json", content)
