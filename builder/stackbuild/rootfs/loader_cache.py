"""Reads and writes /etc/ld.so.cache, so that an image has one without running ldconfig.

Triton and ctypes look libraries up with `ldconfig -p`, and NVIDIA's container toolkit adds the
driver only to a cache that exists. The format is that of glibc's sysdeps/generic/dl-cache.h.
"""

import posixpath
import re
import struct
from collections.abc import Mapping

from stackbuild.model import places

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20sIIB3xI12x")
_ENTRY = struct.Struct("<iIIIQ")
_LITTLE_ENDIAN = 2
_X86_64_LIBRARY = 0x0303
_LIBRARY = re.compile(r"(lib|ld-)[!-~]*\.so(\.[\w.]+)?", re.ASCII)


def libraries_among(files: Mapping[str, bool]) -> dict[str, str]:
    """Returns what ldconfig would list, by name. `files` says of each path whether it is a link."""
    found = {}
    for folder in ("/usr/lib", places.SYSTEM_LIBRARIES):
        inside = (path for path in files if path.rpartition("/")[0] == folder)
        names = set(filter(_LIBRARY.fullmatch, map(posixpath.basename, inside)))
        stems = {name.partition(".so.")[0] + ".so" for name in names if ".so." in name}
        for name in names:
            # libz.so.1.2.13 is listed by its links, and the file libc.so is a linker script.
            parts = name.split(".")
            shorter = (".".join(parts[:end]) for end in range(len(parts)))
            is_full_name = any(".so." in each and each in names for each in shorter)
            if files[f"{folder}/{name}"] or not (is_full_name or name in stems):
                found[name] = f"{folder}/{name}"
    return found


def write_cache(libraries: Mapping[str, str]) -> bytes:
    """Returns a cache with these names and paths."""
    start = _HEADER.size + len(libraries) * _ENTRY.size
    entries, strings = [], bytearray()
    for name in sorted(libraries, key=_search_order, reverse=True):
        key = start + len(strings)
        entries.append(_ENTRY.pack(_X86_64_LIBRARY, key, key + len(name.encode()) + 1, 0, 0))
        strings += f"{name}\0{libraries[name]}\0".encode()
    header = _HEADER.pack(_MAGIC, len(entries), len(strings), _LITTLE_ENDIAN, 0)
    return b"".join([header, *entries, strings])


def read_cache(cache: bytes) -> dict[str, str]:
    """Returns the path of each name. Like the loader, it takes a damaged cache for an empty one."""

    def string(offset: int) -> str:
        return cache[offset : cache.index(b"\0", offset)].decode()

    try:
        magic, count, *_ = _HEADER.unpack_from(cache)
        table = cache[_HEADER.size :][: count * _ENTRY.size if magic == _MAGIC else 0]
        return {
            string(name): string(path)
            for kind, name, path, _, processor_features in reversed([*_ENTRY.iter_unpack(table)])
            if kind == _X86_64_LIBRARY and not processor_features
        }
    except (struct.error, ValueError):
        return {}


def _search_order(name: str) -> list[tuple[bool, int]]:
    """Returns the key of the loader's binary search, in which a number follows any character."""
    pieces = re.findall(r"([0-9]+)|(.)", name)
    return [(True, int(number)) if number else (False, ord(other)) for number, other in pieces]
