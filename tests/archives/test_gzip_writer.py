import gzip
import hashlib
import io
import random
import zlib

from hypothesis import given
from hypothesis import strategies as st

from stackbuild.archives.gzip_writer import END_OF_TAR, ENDING_SIZE, GzipSink, gzip_ending

FLUSH_MARKER = b"\0\0\xff\xff"


def test_the_opening_bytes_never_reach_the_loop_whose_output_varies():
    content, file = b"opt/stack/lib/" * 1000, io.BytesIO()
    sink = GzipSink(file)
    sink.write(b"")
    sink.write(content)
    sink.finish()

    opening, marker, _ = file.getvalue().partition(FLUSH_MARKER)
    assert zlib.decompressobj(wbits=31).decompress(opening + marker) == content[:16]
    assert gzip.decompress(file.getvalue()) == content


@given(st.lists(st.binary(max_size=700), max_size=5))
def test_the_last_block_holds_the_last_kibibyte_and_can_be_cut_off(chunks):
    content, file = b"".join(chunks), io.BytesIO()
    sink = GzipSink(file)
    for chunk in (*chunks, END_OF_TAR):
        sink.write(chunk)
    sink.finish()

    assert gzip.decompress(file.getvalue()) == content + END_OF_TAR
    ending = gzip_ending(zlib.crc32(content), len(content), b"other")
    assert gzip.decompress(file.getvalue()[:-ENDING_SIZE] + ending) == content + b"other"


def test_how_the_writes_are_cut_does_not_change_the_bytes():
    content = bytes(random.Random(0).choices(b"stack", k=2_700_000))

    def layer(step):
        sink = GzipSink(io.BytesIO())
        for start in range(0, len(content), step):
            sink.write(content[start : start + step])
        return sink.finish()

    assert layer(512) == layer(70_001) == layer(len(content))
    assert layer(512).diff_id == f"sha256:{hashlib.sha256(content).hexdigest()}"
