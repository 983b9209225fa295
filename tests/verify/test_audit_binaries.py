"""Reading one binary."""

import io
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stackbuild.base.files import CHUNK
from stackbuild.verify.audit.elf import read_binary
from stackbuild.verify.audit.fatbin import Targets
from support.binaries import fatbin, library, needs_gcc
from support.tools import needs

pytestmark = needs_gcc


def read(content):
    return read_binary(io.BytesIO(content), strings=True)


def targets(sass="", ptx=""):
    return Targets(frozenset(sass.split()), frozenset(ptx.split()))


@needs("readelf")
@pytest.mark.parametrize("kind", ["rpath", "runpath"])
def test_the_dynamic_section_is_what_readelf_sees(tmp_path, kind):
    content = library("libme.so.1", needs="liba.so.2 libb.so", **{kind: "$ORIGIN/../x:/y"})
    (tmp_path / "lib").write_bytes(content)
    listing = subprocess.check_output(["readelf", "-d", tmp_path / "lib"], text=True)
    binary = read(content)
    assert re.findall(r"\((\w+)\).*\[(.*)\]", listing) == [
        *(("NEEDED", name) for name in binary.needed),
        ("SONAME", binary.soname),
        (kind.upper(), ":".join(getattr(binary, kind))),
    ]


@pytest.mark.parametrize("section", [".nv_fatbin", "__nv_relfatbin"])
@pytest.mark.parametrize("padding", [0, 8, 4090, 10_000])
def test_every_fat_binary_is_counted_whatever_lies_between(section, padding):
    pieces = [fatbin("70 80", "80"), fatbin("90a 100f", "120f"), fatbin("70 80", "80"), b""]
    binary = read(library(gpu=bytes(padding).join(pieces), section=section))
    assert binary.fatbins == {targets("70 80", "80"): 2, targets("90a 100f", "120f"): 1}


def test_a_payload_is_never_taken_for_a_fat_binary():
    binary = read(library(gpu=fatbin("70", payload=fatbin("35"))))
    assert binary.fatbins == {targets("70"): 1}


def test_sonames_are_found_among_strings_and_across_reads():
    strings = f"{'x' * (CHUNK - 6)} libcudnn.so.8 libcublas.so.%s libcufft.so libother.so.1"
    assert read(library(strings=strings)).mentions == {"libcudnn.so.8"}


def test_damage_is_named_and_other_files_are_passed_over():
    assert read(library()[:-100]).damage == "it is cut short"
    assert read(library(gpu=fatbin("70")[:-8])).damage == "a fat binary overruns its section"
    assert read(b"INPUT(libncurses.so.6)") is None


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 1 << 16), st.binary(min_size=1, max_size=8))))
def test_no_corruption_crashes_the_reader(tmp_path_factory, edits):
    content = bytearray(library("liba.so", needs="libb.so", gpu=fatbin("70 80", "80")))
    # Most of so small a file is padding, so only its fields are worth changing.
    fields = [at for at in range(6, len(content)) if any(content[at - 4 : at + 1])]
    for position, replacement in edits:
        at = fields[position % len(fields)]
        content[at : at + len(replacement)] = replacement
    path = tmp_path_factory.getbasetemp() / "corrupt.so"
    path.write_bytes(content)
    with path.open("rb") as file:
        binary = read_binary(file, strings=True)
    assert binary.damage or sum(binary.fatbins.values()) <= 1
