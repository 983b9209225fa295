import bz2
import random

import pytest

from stackbuild.archives.bzip2 import decode_in_parallel, open_bzip2

# At level 1 a block holds 100 kB, so this spans several reads and every bit offset.
DATA = bytes(random.Random(0).choices(range(200), k=3_000_000))
PACKED = bz2.compress(DATA, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.bz2"


def test_each_block_is_decoded_on_its_own(path):
    path.write_bytes(PACKED)
    blocks = list(decode_in_parallel(path))
    assert len(blocks) == 31
    assert b"".join(blocks) == DATA


def test_joined_streams_are_decoded_in_parallel_too(path):
    parts = [DATA[:size] for size in range(1, 40)]
    path.write_bytes(b"".join(map(bz2.compress, parts)))
    assert list(decode_in_parallel(path)) == parts


@pytest.mark.parametrize(
    "packed", [bz2.compress(b""), PACKED + bz2.compress(b"") * 3 + bz2.compress(b"end")], ids=len
)
def test_what_cannot_be_cut_into_blocks_still_decodes(path, packed):
    path.write_bytes(packed)
    with open_bzip2(path) as stream:
        assert stream.read() == bz2.decompress(packed)


@pytest.mark.parametrize(
    "packed", [b"<html>", PACKED[:-50_000], PACKED[:900_000] + b"?" + PACKED[900_001:]], ids=len
)
def test_damage_is_an_error(path, packed):
    path.write_bytes(packed)
    with pytest.raises((ValueError, EOFError)), open_bzip2(path) as stream:
        stream.read()
