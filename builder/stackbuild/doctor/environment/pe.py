"""Lists the DLLs that a Windows binary links. Source: Microsoft's PE format specification."""

import struct
from itertools import count
from typing import IO

_HEADER = struct.Struct("<4s2xH12xH2xH")  # signature, sections, size and kind of the next header
_SECTION = struct.Struct("<12xIII16x")  # address, size, place in the file
_IMPORT = struct.Struct("<12xI4x")  # address of the name
_64_BIT = 0x20B
_OPTIONAL_HEADER, _IMPORT_TABLE = 24, 120
_LONGEST_NAME = 260


def linked_dlls(file: IO[bytes]) -> list[str]:
    """Returns the imported DLLs, except delay-loaded ones, or none if the file is not valid."""

    def read(layout: struct.Struct | str, place: int) -> tuple[int, ...]:
        layout = struct.Struct(layout) if isinstance(layout, str) else layout
        file.seek(place)
        return layout.unpack(file.read(layout.size))

    try:
        (start,) = read("<I", 0x3C)
        file.seek(start)
        signature, how_many, size, kind = _HEADER.unpack(file.read(_HEADER.size))
        if (signature, kind) != (b"PE\0\0", _64_BIT):
            return []
        first = start + _OPTIONAL_HEADER + size
        sections = [read(_SECTION, first + n * _SECTION.size) for n in range(how_many)]

        def in_file(address: int) -> int:
            return next(at + address - own for own, n, at in sections if own <= address < own + n)

        (table,) = read("<I", start + _OPTIONAL_HEADER + _IMPORT_TABLE)
        names = []
        for address in count(table, _IMPORT.size):
            if not (name := read(_IMPORT, in_file(address))[0]):
                break
            file.seek(in_file(name))
            names.append(file.read(_LONGEST_NAME).partition(b"\0")[0].decode(errors="replace"))
        return names
    except (struct.error, StopIteration):
        return []
