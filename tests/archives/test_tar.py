import io
import subprocess
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackbuild.archives.tar import read_tar
from support.packages import tar


class Trickle(io.BytesIO):
    def __init__(self, content, most):
        super().__init__(content)
        self.most = most

    def read(self, size):
        return super().read(min(size, self.most))


@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 511, 512, 513, 3000]), st.booleans()), max_size=6),
    st.sampled_from([1, 511, 512, 700, 1 << 20]),
)
def test_entries_may_be_read_or_passed_over_wherever_the_chunks_end(entries, chunk):
    files = {f"f{n}": (bytes(range(n, 251)) * 13)[:size] for n, (size, _) in enumerate(entries)}
    members = read_tar(Trickle(tar(files), chunk))
    for (member, content), (_, is_read) in zip(members, entries, strict=True):
        assert not is_read or b"".join(content) == files[member.name]


def test_content_that_is_cut_short_or_already_passed_is_an_error():
    whole = tar({"a": b"a" * 2000, "b": b"b"})
    members = read_tar(io.BytesIO(whole[:1500]))
    with pytest.raises(tarfile.ReadError, match="end of data"):
        list(next(members)[1])
    (_, passed), _ = read_tar(io.BytesIO(whole))
    with pytest.raises(tarfile.ReadError, match="out of order"):
        list(passed)


def test_a_sparse_file_gets_its_holes(tmp_path):
    with (tmp_path / "holes").open("wb") as file:
        file.seek(1 << 20)
        file.write(b"end")
    (tmp_path / "next").write_bytes(b"next")
    made = subprocess.run(["tar", "-cSf-", "holes", "next"], cwd=tmp_path, capture_output=True)
    if made.returncode or len(made.stdout) > 1 << 20:
        pytest.skip("needs a tar and a disk that know of holes")
    found = [b"".join(content) for _, content in read_tar(io.BytesIO(made.stdout))]
    assert found == [bytes(1 << 20) + b"end", b"next"]
