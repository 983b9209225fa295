"""Stored files whose bytes have changed."""

import json
from itertools import count
from pathlib import Path

import pytest


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-9])


def biggest_blob(project):
    return max(project.store.blobs.iterdir(), key=lambda path: path.stat().st_size)


@pytest.mark.parametrize("damage", [flip_a_byte, cut_short])
def test_a_build_mends_a_layer_without_a_download(built, damage):
    damage(biggest_blob(built))
    built.mirror.requests.clear()
    built.builds_as_usual()
    assert not built.mirror.requests


@pytest.mark.parametrize("kind", ["oci", "docker", "wsl"])
def test_no_export_passes_on_a_damaged_layer(built, tmp_path, kind):
    flip_a_byte(biggest_blob(built))
    answer = built.run("export", "tiny", "--format", kind, "-o", str(tmp_path / "out"), "--json")
    assert answer["error"]["code"] == "store-damaged"
    assert not (tmp_path / "out").exists()
    built.builds_as_usual()


@pytest.mark.parametrize("moment", [1, 2], ids=["to read it", "to hash it"])
def test_a_damaged_layer_may_vanish_under_its_reader(built, tmp_path, monkeypatch, moment):
    """A second reader of the same layer deletes it just as this one goes to open it."""
    flip_a_byte(blob := biggest_blob(built))
    usual, openings = Path.open, count(1)

    def open_too_late(path, *args, **options):
        if path == blob and next(openings) == moment:
            blob.unlink()
        return usual(path, *args, **options)

    monkeypatch.setattr(Path, "open", open_too_late)
    answer = built.run("export", "tiny", "-o", str(tmp_path / "out.wsl"), "--json")
    assert answer["error"]["code"] == "store-damaged"


@pytest.mark.parametrize("document", ["digest", "config_digest"])
def test_a_build_mends_a_manifest_and_prune_spares_its_layers(built, document):
    image = built.store.get("tiny")
    flip_a_byte(built.store.blob_path(getattr(image, document)))
    assert "error" not in built.run("prune", "--all", "--json")
    assert all(built.store.has_blob(layer.descriptor) for layer in image.layers)
    built.builds_as_usual()


def another_diff_id(path):
    text = path.read_text()
    path.write_text(text.replace(json.loads(text)["layer"]["diff_id"], f"sha256:{'0' * 64}"))


def another_listing(path):
    path.write_text(path.read_text().replace("bin/python3.8", "bin/python3.9"))


@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, another_diff_id, another_listing])
def test_a_build_trusts_no_damaged_record(built, damage):
    for record in built.store.layer_records.glob("*.json"):
        damage(record)
    built.builds_as_usual()
