"""Finding where a command's output ends, in a stream that its background jobs also write to."""

from hypothesis import given
from hypothesis import strategies as st

from stackbuild.targets.docker.jobs import MarkedStream

MARKER = b"\xff0123456789abcdef"
noise = st.lists(st.sampled_from([b"\xff", b"\xff01", b"text"])).map(b"".join)


@given(noise, noise, st.integers(1, 40))
def test_the_output_is_exact_however_the_stream_is_split(before, after, size):
    written, stream = bytearray(), before + MARKER + b"130" + after
    output = MarkedStream(MARKER, written.extend)
    for start in range(0, len(stream), size):
        if output.exit_code is None:
            output.write(stream[start : start + size])
    assert (written, output.exit_code) == (before, 130)


@given(noise)
def test_a_stream_with_no_marker_passes_whole(stream):
    written = bytearray()
    output = MarkedStream(MARKER, written.extend)
    output.write(stream)
    output.flush()
    assert (written, output.exit_code) == (stream, None)
