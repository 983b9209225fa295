"""The .wsl file as an archive: what is left of the layers, and who can read it."""

import gzip
import hashlib
import io
import json
import random
import subprocess
import tarfile
import tracemalloc
import zlib

import pytest
import zstandard

from stackbuild.archives.gzip_writer import ENDING_SIZE, GZIP_HEADER
from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.model.image import LAYER_TYPE, Layer
from stackbuild.targets.wsl.filesystem.distro import distro_chunks
from stackbuild.targets.wsl.marker import marker_from_json, marker_to_json, read_file_marker
from stackbuild.targets.wsl.places import MARKER
from support.distro import exported, members_of, stack_of, tar_of
from support.packages import HardLink, Symlink
from support.tools import needs, posix_only

NOISE = random.Random(0).randbytes(200_000)


def foreign_layer(store, tar, compress, media_type=LAYER_TYPE):
    blob = compress(tar)
    digest, diff_id = (f"sha256:{hashlib.sha256(each).hexdigest()}" for each in (blob, tar))
    store.add_blob(digest, [blob])
    return Layer(digest, diff_id, len(blob), media_type)


def under(folder, content):
    found = members_of(content).items()
    return {
        path.removeprefix(folder): member.linkname if data is None else data
        for path, (member, data) in found
        if path.startswith(folder) and not member.isdir()
    }


def test_layers_are_joined_as_they_are_into_one_gzip_member(store):
    image = stack_of(store, {"srv/one": NOISE}, {"srv/two": NOISE[::-1]})
    content = exported(store, image)
    for layer in image.layers:
        assert (
            store.blob_path(layer.digest).read_bytes()[len(GZIP_HEADER) : -ENDING_SIZE] in content
        )
    inflater = zlib.decompressobj(wbits=31)
    inflater.decompress(content)
    assert (inflater.eof, inflater.unused_data) == (True, b"")
    assert under("/srv/", content) == {"one": NOISE, "two": NOISE[::-1]}
    assert exported(store, image) == content


@pytest.mark.parametrize(
    ("compress", "media_type"),
    [
        (gzip.compress, LAYER_TYPE),
        (lambda tar: gzip.compress(tar + bytes(9216)), LAYER_TYPE),
        (lambda tar: gzip.compress(tar[:700]) + gzip.compress(tar[700:]), LAYER_TYPE),
        (zstandard.compress, LAYER_TYPE.replace("gzip", "zstd")),
        (bytes, LAYER_TYPE.removesuffix("+gzip")),
    ],
    ids=["gzip", "padded", "two members", "zstd", "plain"],
)
def test_layers_of_other_makers_are_packed_anew(store, compress, media_type):
    layer = foreign_layer(store, tar_of({"./srv/one": NOISE}), compress, media_type)
    content = exported(store, stack_of(store, layer, {"srv/two": b"2"}))
    assert under("/srv/", content) == {"one": NOISE, "two": b"2"}


def test_a_layer_of_ours_with_more_padding_does_not_end_the_archive(store):
    layer = store.add_layer(lambda sink: sink.write(tar_of({"srv/one": b"1"}) + bytes(1024)))
    content = exported(store, stack_of(store, layer, {"srv/two": b"2"}))
    assert under("/srv/", content) == {"one": b"1", "two": b"2"}


@posix_only
@pytest.mark.parametrize(
    "tool", [pytest.param(tool, marks=needs(tool)) for tool in ("bsdtar", "tar")]
)
def test_tar_programs_unpack_the_layers_sum(store, tmp_path, tool):
    lower = {
        "srv": 0o755,
        "srv/deleted": b"x",
        "srv/gone/deep/file": b"x",
        "srv/opaque/old": b"x",
        "srv/was-a-folder/file": b"x",
        "srv/was-a-link": Symlink("opaque"),
        "srv/private": 0o755,
        "srv/replaced": b"old",
        "srv/original": b"linked",
        "srv/second": HardLink("srv/original"),
        "srv/third": HardLink("srv/original"),
    }
    upper = {
        "srv/.wh.deleted": b"",
        "srv/.wh.gone": b"",
        "srv/.wh.original": b"",
        "srv/opaque/new": b"new",
        "srv/opaque/.wh..wh..opq": b"",
        "srv/was-a-folder": b"file",
        "srv/was-a-link/file": b"inside",
        "srv/private": 0o700,
        "srv/replaced": b"new",
        "opt/stack/bin/tool": b"later",
    }
    image = stack_of(store, {"opt/stack/bin/tool": b"earlier"}, lower, upper)
    (root := tmp_path / "root").mkdir()
    subprocess.run([tool, "-xzpf", "-", "-C", root], input=exported(store, image), check=True)
    srv = root / "srv"
    assert {str(p.relative_to(srv)): p.read_bytes() for p in srv.rglob("*") if p.is_file()} == {
        "opaque/new": b"new",
        "was-a-folder": b"file",
        "was-a-link/file": b"inside",
        "replaced": b"new",
        "second": b"linked",
        "third": b"linked",
    }
    assert not (srv / "gone").exists()
    assert (srv / "second").samefile(srv / "third")
    assert (srv / "private").stat().st_mode & 0o777 == 0o700
    assert (root / "opt/stack/bin/tool").read_bytes() == b"later"


def test_a_package_that_loses_a_file_to_another_is_still_not_packed_anew(store):
    big = {"opt/stack/bin/tensorboard": b"old", "opt/stack/lib/big": NOISE}
    image = stack_of(store, big, {"opt/stack/bin/tensorboard": b"new"})
    content, blob = exported(store, image), store.blob_path(image.layers[0].digest).read_bytes()
    assert blob[len(GZIP_HEADER) : -ENDING_SIZE] in content
    assert under("/opt/stack/bin/", content) == {"tensorboard": b"new"}


def test_what_belongs_to_the_building_machine_stays_out(store):
    leftovers = {
        "etc/resolv.conf": b"nameserver 192.0.2.1",
        "etc/passwd": b"root:$6$secret:0:0::/root:/bin/sh\nbuilder:x:1000:1000::/b:/bin/sh\n",
        "etc/shadow": b"root:$6$secret:1::::::\n",
        "etc/shadow-": b"root:$6$secret:1::::::\n",
        "usr/lib/x86_64-linux-gnu/libcuda.so.535.104.05": b"secret",
        "usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1": b"secret",
        "usr/lib/wsl/lib/libcuda.so.1": b"secret",
    }
    labels = {"SCHILY.xattr.security.selinux": "secret", "SCHILY.xattr.user.note": "kept"}
    labelled = store.add_layer(lambda s: s.write(tar_of({"srv/a": b"a"}, pax_headers=labels)))
    content = exported(store, stack_of(store, leftovers, labelled))
    members = members_of(content)
    assert b"secret" not in gzip.decompress(content)
    assert "/etc/resolv.conf" not in members
    assert members["/srv/a"][0].pax_headers == {"SCHILY.xattr.user.note": "kept"}
    assert [line[:5] for line in members["/etc/passwd"][1].splitlines()] == [b"root:", b"stack"]


def test_memory_does_not_grow_with_a_layer(store):
    tar = tar_of({"srv/old": bytes(48 << 20)})
    old = foreign_layer(store, tar, lambda tar: gzip.compress(tar, 1))
    image = stack_of(store, old, {"srv/new": NOISE * 200})
    tracemalloc.start()
    try:
        size = sum(map(len, distro_chunks(store, image, Reporter())))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size > 32 << 20
    assert peak < 16 << 20


def test_a_damaged_layer_is_not_passed_on(store):
    image = stack_of(store, {"srv/one": NOISE})
    blob = store.blob_path(image.layers[0].digest)
    damaged = bytearray(blob.read_bytes())
    damaged[100_000] ^= 1
    blob.write_bytes(damaged)
    with pytest.raises(StackbuildError, match="damaged"):
        exported(store, image)


def test_a_name_that_leaves_the_root_is_refused(store):
    with pytest.raises(StackbuildError, match="points outside"):
        exported(store, stack_of(store, {"../one": b""}))


def test_an_image_without_a_lock_is_refused(store, tiny_image):
    with pytest.raises(StackbuildError, match="not a stack"):
        exported(store, tiny_image("other", "text"))


def test_the_marker_comes_first_and_describes_the_stack(store, tmp_path):
    image = stack_of(store, {"opt/stack/big": NOISE}, cuda="11.2")
    (tmp_path / "a.wsl").write_bytes(content := exported(store, image))
    marker = read_file_marker(tmp_path / "a.wsl")
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        assert tar.getnames()[0] == MARKER[1:]
        size = sum(member.size for member in tar)
    assert (marker.name, marker.digest, marker.cuda) == ("tiny", image.digest, "11.2")
    assert size < marker.size_unpacked < size + 500_000
    assert marker_from_json(marker_to_json(marker)) == marker
    with pytest.raises(InputError, match="newer stackbuild"):
        marker_from_json(json.dumps({"format": 2}))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda whole: b"", "not a .wsl file"),
        (lambda whole: b"<html>Sign in</html>", "not a .wsl file"),
        (lambda whole: gzip.compress(tar_of({"etc/passwd": b""})), "not a .wsl file"),
        (lambda whole: whole[:40], "cut short"),
        (lambda whole: whole[:-1], "cut short"),
        (lambda whole: whole[:100_000], "cut short"),
    ],
)
def test_any_other_file_gets_a_clear_error(store, tmp_path, spoil, complaint):
    (tmp_path / "a.wsl").write_bytes(spoil(exported(store, stack_of(store, {"srv/a": NOISE}))))
    with pytest.raises(InputError, match=complaint):
        read_file_marker(tmp_path / "a.wsl")
