"""Reads the architectures in nvcc's fat binaries from their headers, which are never compressed."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

_MAGIC = struct.pack("<IH", 0xBA55ED50, 1)
_CONTAINER = struct.Struct("<6xHQ")  # header size, content size
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, architecture, flags
_PTX, _SASS = 1, 2
_SUFFIXES = {1 << 20: "a", 1 << 21: "f"}
_ARCHITECTURES = range(10, 1000)
_SEARCH = 1 << 12


@dataclass(frozen=True)
class Targets:
    """The architectures that GPU code was compiled for, such as `80` or `90a`."""

    sass: frozenset[str] = frozenset()
    ptx: frozenset[str] = frozenset()

    def __or__(self, other: "Targets") -> "Targets":
        return Targets(self.sass | other.sass, self.ptx | other.ptx)

    def __bool__(self) -> bool:
        return bool(self.sass or self.ptx)


def sort_architectures(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (int(name.rstrip("af")), name))


def fatbins(file: IO[bytes], start: int, end: int) -> Iterator[Targets]:
    """Yields the targets of each fat binary between two offsets, usually one per source file."""
    while start + _CONTAINER.size <= end:
        file.seek(start)
        window = file.read(min(_SEARCH, end - start))
        # The linker pads between them, to meet each one's alignment.
        padding = window.find(_MAGIC)
        if padding < 0 or padding + _CONTAINER.size > len(window):
            start += _SEARCH - _CONTAINER.size
            continue
        header_size, size = _CONTAINER.unpack_from(window, padding)
        first = start + padding + header_size
        if header_size < _CONTAINER.size or first + size > end:
            raise ValueError("a fat binary overruns its section")
        start = first + size
        if targets := _targets(file, first, start):
            yield targets


def _targets(file: IO[bytes], start: int, end: int) -> Targets:
    found: dict[int, set[str]] = {_SASS: set(), _PTX: set()}
    while start + _ENTRY.size <= end:
        file.seek(start)
        kind, header_size, size, architecture, flags = _ENTRY.unpack(file.read(_ENTRY.size))
        start += header_size + size
        if header_size < _ENTRY.size or start > end:
            raise ValueError("an entry overruns its fat binary")
        if kind in found and architecture in _ARCHITECTURES:
            suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
            found[kind].add(f"{architecture}{suffix}")
    return Targets(frozenset(found[_SASS]), frozenset(found[_PTX]))
