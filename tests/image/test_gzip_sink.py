import gzip
import io
import zlib

from stackbuild.image.gzip_sink import GzipSink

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
