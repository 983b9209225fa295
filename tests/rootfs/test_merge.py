import gzip
import io
import tarfile

import pytest

from stackbuild.archives.tar_writer import LayerWriter, encode_member, tar_header
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.rootfs.scan import read_merged_files, scan_layers
from stackbuild.rootfs.splice import root_tar
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.store.store import Store
from support.tools import posix_only

# Each layer lists its paths, and a file's content is its layer's number.
CASES = {
    "the top file wins": (["a b", "a"], {"a": b"1", "b": b"0"}),
    "a whiteout removes a tree": (["d/e/a d2", ".wh.d"], {"d2": b"0"}),
    "a whiteout spares its own layer": (["d/a", "d/b .wh.d"], {"d/b": b"1"}),
    "an opaque folder starts empty": (["d/a c", "d/b d/.wh..wh..opq"], {"d/b": b"1", "c": b"0"}),
    "a file replaces a folder": (["d/a", "d"], {"d": b"1"}),
    "a folder replaces a file": (["d/a", "d", "d/b"], {"d/b": b"2"}),
    "a removed file comes back": (["a", ".wh.a", "a"], {"a": b"2"}),
}


@pytest.fixture
def store(tmp_path):
    return Store(Settings(tmp_path / "home", tmp_path / "cache"))


def add_layer(store, paths, content, padding=1024):
    members = (encode_member(tar_header(path, size=len(content)), [content]) for path in paths)
    tar = b"".join(chunk for member in members for chunk in member) + bytes(padding)
    return store.add_layer(lambda sink: sink.write(tar))


def in_folder(store, layers):
    root = unpack_root(store, layers)
    return {x.relative_to(root).as_posix(): x.read_bytes() for x in root.rglob("*") if x.is_file()}


def in_tar(store, layers):
    content = gzip.decompress(b"".join(root_tar(store, layers, Reporter())))
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        assert len(tar.getnames()) == len(set(tar.getnames()))
        return {member.name: tar.extractfile(member).read() for member in tar}


def in_memory(store, layers):
    found = read_merged_files(store, layers, lambda _, __, chunks: b"".join(chunks), int)
    return {path[1:]: content for path, content in found.items()}


@pytest.mark.parametrize("files", [pytest.param(in_folder, marks=posix_only), in_tar, in_memory])
@pytest.mark.parametrize("case", CASES)
def test_every_destination_gets_the_same_merged_tree(store, case, files):
    listed, expected = CASES[case]
    layers = [add_layer(store, paths.split(), b"%d" % n) for n, paths in enumerate(listed)]
    assert files(store, layers) == expected


@pytest.mark.parametrize("size", [0, 1, (1 << 16) - 1024, 3 << 20])
@pytest.mark.parametrize("padding", [1024, 1536])
def test_a_layer_is_joinable_only_if_it_ends_in_exactly_the_end_marker(store, size, padding):
    layer = add_layer(store, ["a"], b"x" * size, padding)
    (scan,) = scan_layers(store, [layer], "it", Reporter())
    assert scan.is_joinable == (padding == 1024)
    assert in_tar(store, [layer]) == {"a": b"x" * size}


def test_the_tar_lists_a_shared_folder_once_as_docker_requires(store):
    def layer_with(path):
        def write(sink):
            writer = LayerWriter(sink, int)
            writer.small_file(path, b"")
            writer.close()

        return store.add_layer(write)

    content = b"".join(root_tar(store, [layer_with("/d/a"), layer_with("/d/b")], Reporter()))
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        assert tar.getnames() == ["d", "d/a", "d/b"]
