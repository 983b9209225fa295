"""The icon of the Start menu and the terminal: three slabs, stacked."""

import struct
from functools import cache

_SIZES = (16, 32, 48, 64)
_SLABS = ((0.30, b"\x8a\xe0\x7b"), (0.50, b"\xc9\xb0\x2e"), (0.70, b"\xc8\x64\x2b"))
"""From the top, the height of each one's middle, and its blue, green and red."""
_SAMPLES = [(x / 3 + 1 / 6, y / 3 + 1 / 6) for x in range(3) for y in range(3)]


@cache
def icon() -> bytes:
    """A Windows .ico file."""
    bitmaps = [_bitmap(size) for size in _SIZES]
    directory = struct.pack("<3H", 0, 1, len(_SIZES))
    offset = len(directory) + 16 * len(_SIZES)
    for size, bitmap in zip(_SIZES, bitmaps, strict=True):
        directory += struct.pack("<4B2H2I", size, size, 0, 0, 1, 32, len(bitmap), offset)
        offset += len(bitmap)
    return directory + b"".join(bitmaps)


def _bitmap(size: int) -> bytes:
    # The height counts a one-bit mask too, which alpha makes idle. Rows go upwards.
    header = struct.pack("<3I2H6I", 40, size, 2 * size, 1, 32, 0, 0, 0, 0, 0, 0)
    pixels = (_pixel(x, y, size) for y in reversed(range(size)) for x in range(size))
    return header + b"".join(pixels) + bytes(size * 4 * -(-size // 32))


def _pixel(x: int, y: int, size: int) -> bytes:
    hits = [c for dx, dy in _SAMPLES if (c := _colour((x + dx) / size, (y + dy) / size))]
    if not hits:
        return bytes(4)
    mean = [sum(channel) // len(hits) for channel in zip(*hits, strict=True)]
    return bytes([*mean, 255 * len(hits) // len(_SAMPLES)])


def _colour(x: float, y: float) -> bytes | None:
    return next((c for middle, c in _SLABS if abs(x - 0.5) / 2 + abs(y - middle) < 0.24), None)
