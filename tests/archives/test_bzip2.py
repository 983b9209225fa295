import bz2
import io
import random

import pytest

from stackbuild.archives.bzip2 import decode_in_parallel, open_bzip2

# At level 1 a block holds 100 kB, so this spans several reads and every bit offset.
DATA = bytes(random.Random(0).choices(range(200), k=3_000_000))
PACKED = bz2.compress(DATA, 1)


def test_each_block_is_decoded_on_its_own():
    blocks = list(decode_in_parallel(io.BytesIO(PACKED)))
    assert len(blocks) == 31
    assert b"".join(blocks) == DATA


def test_joined_streams_are_decoded_in_parallel_too():
    parts = [DATA[:size] for size in range(1, 40)]
    assert list(decode_in_parallel(io.BytesIO(b"".join(map(bz2.compress, parts))))) == parts


@pytest.mark.parametrize(
    "packed", [bz2.compress(b""), PACKED + bz2.compress(b"") * 3 + bz2.compress(b"end")], ids=len
)
def test_what_cannot_be_cut_into_blocks_still_decodes(packed):
    with open_bzip2(io.BytesIO(packed)) as stream:
        assert stream.read(1 << 30) == bz2.decompress(packed)


@pytest.mark.parametrize(
    "packed", [b"<html>", PACKED[:-50_000], PACKED[:900_000] + b"?" + PACKED[900_001:]], ids=len
)
def test_damage_is_an_error(packed):
    with pytest.raises((ValueError, EOFError)), open_bzip2(io.BytesIO(packed)) as stream:
        stream.read(1 << 30)
