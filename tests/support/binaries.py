"""Real shared libraries, linked by gcc, with fat binaries written here."""

import struct
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from shutil import which

import pytest

needs_gcc = pytest.mark.skipif(
    sys.platform != "linux" or not which("gcc"), reason="needs a gcc that links for Linux"
)

_FLAGS = {"a": 1 << 20, "f": 1 << 21}
_COMPRESSED = 0x2000


def fatbin(sass="", ptx="", *, payload=b"not read"):
    """One container, from architectures such as `70 90a`."""
    entries = b""
    for kind, names in ((2, sass), (1, ptx)):
        for name in names.split():
            flags = 0x11 | _COMPRESSED | _FLAGS.get(name[-1], 0)
            size = 64 if kind == 2 else 80
            number = int(name.rstrip("af"))
            header = struct.pack("<HHIQ12xI8xQ", kind, 0x101, size, len(payload), number, flags)
            entries += header.ljust(size, b"\0") + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


@cache
def library(
    soname=None, *, needs="", rpath=None, runpath=None, gpu=b"", section=".nv_fatbin", strings=""
):
    """It links nothing but `needs`, not even the C library."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = ".section .rodata\n" + "".join(f'.asciz "{text}"\n' for text in strings.split())
        if gpu:
            (folder / "gpu").write_bytes(gpu)
            source += f'.section {section},"a"\n.incbin "gpu"\n'
        (folder / "source.s").write_text(source + '.section .note.GNU-stack,""\n')
        command = ["gcc", "-shared", "-nostdlib", "-Wl,--no-as-needed", "-o", "out", "source.s"]
        for needed in needs.split():
            (folder / needed).write_bytes(library(needed))
            command.append(f"./{needed}")
        if soname:
            command.append(f"-Wl,-soname,{soname}")
        if rpath or runpath:
            command.append(
                f"-Wl,--{'dis' if rpath else 'en'}able-new-dtags,-rpath,{rpath or runpath}"
            )
        subprocess.run(command, cwd=folder, check=True)
        return (folder / "out").read_bytes()
