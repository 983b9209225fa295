"""Files that travel by other means, and the room that they need."""

import hashlib
import shutil
import urllib.request
from types import SimpleNamespace

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.model.lock_json import read_lock
from stackbuild.net import disk_space


def test_files_fetched_here_build_offline_elsewhere(project, usual, mirror):
    stick = project.folder / "stick"
    fetched = project("fetch", "mine.yaml", "-o", stick)
    lock = read_lock(project.folder / "mine.lock.json")
    assert {p.name for p in stick.iterdir()} == {f.filename for f in lock.packages + lock.sandbox}
    assert fetched["size"] == sum(path.stat().st_size for path in stick.iterdir())
    assert f"Downloading {fetched['size'] / 1000:.0f} kB" in project.said

    project.move_to("elsewhere")
    assert "--from" in project.build("--offline")["hint"]
    assert project.build("--offline", "--from", stick) == usual
    assert (project.folder / "elsewhere/cache/downloads" / lock.sandbox[0].sha256).exists()
    assert mirror.requests == []


def test_a_file_is_known_by_its_hash_and_not_its_name(project, usual, mirror):
    folder = project.folder / "Downloads"
    (folder / "deep").mkdir(parents=True)
    (folder / project.BIG.filename).write_bytes(project.BIG.content[::-1])
    listed = project("fetch", "mine.yaml", "--list", "--from", folder)
    assert "not the locked file" in project.said
    assert listed["missing"][0]["file"] == project.BIG.filename

    (folder / "deep/download (1).zip").write_bytes(project.BIG.content)
    assert project.build("--from", folder) == usual
    assert project.BIG_PATH not in mirror.paths


def test_the_list_serves_a_download_manager(project, usual, mirror, monkeypatch):
    monkeypatch.setenv("STACKBUILD_CONDA_MIRROR", f"{mirror.url}/conda".replace("//", "//me:pw@"))
    missing = project("fetch", "mine.yaml", "--list")["missing"]
    assert not set(mirror.paths) & set(mirror.files)
    for row in missing:
        assert "pw@" not in row["url"]
        with urllib.request.urlopen(row["url"]) as response:
            content = response.read()
        assert hashlib.sha256(content).hexdigest() == row["sha256"]
        (project.folder / f"{row['sha256'][:8]}.bin").write_bytes(content)
    assert project("fetch", "mine.yaml", "--list", "--from", ".")["missing"] == []


def test_a_small_disk_stops_a_build_before_any_download(project, usual, mirror, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=500_000))
    assert project.build()["code"] == "disk-full"
    assert project("fetch", "mine.yaml", "-o", "stick")["error"]["code"] == "disk-full"
    assert mirror.requests == []
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=700_000))
    assert project.build() == usual
    assert "The disk may fill up" in project.said


def test_folders_on_one_drive_share_its_space(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=3e6))
    disk_space.require_room((tmp_path / "a/b", 2e6))
    with pytest.raises(StackbuildError, match="needs about 4 MB, and has 3 MB free"):
        disk_space.require_room((tmp_path / "a/b", 2e6), (tmp_path / "c", 2e6))
