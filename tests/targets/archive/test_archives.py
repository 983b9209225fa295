import io
import json
import posixpath
import subprocess
import tarfile
import tracemalloc

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.base.settings import Settings
from stackbuild.store.store import Store
from stackbuild.targets.archive.reader import import_docker_save
from stackbuild.targets.archive.writer import archive_chunks
from support.tools import needs


@pytest.fixture
def other_store(tmp_path):
    return Store(Settings(tmp_path / "other", tmp_path / "cache"))


@needs("skopeo")
@pytest.mark.parametrize("transport", ["oci-archive", "docker-archive"])
def test_skopeo_reads_the_archive_in_either_format(store, tiny_image, tmp_path, transport):
    image = tiny_image("tiny", "one", "two")
    (tmp_path / "a.tar").write_bytes(b"".join(archive_chunks(store, image, "tiny:latest")))
    command = ["skopeo", "--insecure-policy", "copy", f"{transport}:a.tar", "dir:copy"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    manifest = json.loads((tmp_path / "copy/manifest.json").read_bytes())
    assert manifest["config"]["digest"] == image.config_digest
    assert len(manifest["layers"]) == 2


def test_a_repeated_layer_is_sent_once_and_both_stores_find_a_name(store, tiny_image, tmp_path):
    image = tiny_image("tiny", "one", "two", "one")
    (tmp_path / "a.tar").write_bytes(b"".join(archive_chunks(store, image, "tiny:latest")))
    with tarfile.open(tmp_path / "a.tar") as tar:
        assert len(tar.getnames()) == len(set(tar.getnames()))
        (classic,) = json.load(tar.extractfile("manifest.json"))
        (entry,) = json.load(tar.extractfile("index.json"))["manifests"]
    assert (classic["RepoTags"], len(classic["Layers"])) == (["tiny:latest"], 3)
    assert entry["annotations"]["io.containerd.image.name"].endswith("/library/tiny:latest")


def test_each_folder_is_listed_before_its_files_as_apptainer_needs(store, tiny_image):
    content = b"".join(archive_chunks(store, tiny_image("tiny", "one"), "tiny:latest"))
    folders = [""]
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        for member in tar:
            assert posixpath.dirname(member.name) in folders
            if member.isdir():
                folders.append(member.name)
    assert folders == ["", "blobs", "blobs/sha256"]


def test_a_lost_blob_is_reported_before_anything_is_sent(store, tiny_image):
    image = tiny_image("tiny", "one")
    store.blob_path(image.layers[0].digest).unlink()
    with pytest.raises(StackbuildError, match="tiny lacks"):
        next(archive_chunks(store, image, "tiny:latest"))


def test_a_saved_layout_of_compressed_blobs_is_stored_in_little_memory(
    store, other_store, tiny_image
):
    image = tiny_image("tiny", "x" * (64 << 20), "two")
    tracemalloc.start()
    try:
        stored = import_docker_save(
            other_store, "tiny", archive_chunks(store, image, "tiny:latest")
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert stored.config == image.config
    assert peak < 16 << 20


def test_the_engines_own_save_is_stored_with_repeated_layers(
    client, name, store, other_store, tiny_image
):
    image = tiny_image(name, "one", "two", "one")
    client.images.load(archive_chunks(store, image, f"{name}:latest"))
    assert import_docker_save(other_store, name, client.api.get_image(name)).config == image.config


@pytest.mark.parametrize("lost", [1500, 3000, 100_000])
def test_a_save_that_breaks_off_names_no_image(store, other_store, tiny_image, lost):
    whole = b"".join(archive_chunks(store, tiny_image("tiny", "one", "two"), "tiny:latest"))
    with pytest.raises(StackbuildError, match="incomplete or damaged"):
        import_docker_save(other_store, "tiny", [whole[:-lost]])
    assert other_store.find("tiny") is None
