"""What the first release wrote must open whole.

released.tar.gz holds a recipe, its lock, and the store and the exported image that commit 1c8742e
made of them from the tiny packages of `support`. A new format gets an archive of its own.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from stackbuild.base.settings import Settings
from stackbuild.model.lock_json import lock_to_json, read_lock
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.lock_status import is_locked
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.store.store import Store
from support.tools import posix_only

DIGEST = "sha256:0957074172cc272d203fa248b8ce3697e36397118a09505f11e9459c855173d5"


@pytest.fixture
def store(tmp_path):
    with tarfile.open(Path(__file__).with_name("released.tar.gz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return Store(Settings(tmp_path / "home", tmp_path / "home/cache"))


def test_the_recipe_still_matches_its_lock_which_loses_nothing(store, tmp_path):
    recipe = read_recipe(tmp_path / "mine.yaml")
    lock = read_lock(recipe.lock_path)
    assert is_locked(recipe)
    assert (lock.version, lock.env) == ("2.8.4", {"COURSE": "vision"})
    written, again = map(json.loads, (recipe.lock_path.read_text(), lock_to_json(lock)))
    assert again.items() >= written.items()
    assert store.lock_of(store.get("mine")) == lock


@posix_only
def test_the_image_outlasts_a_prune_and_unpacks(store, cli):
    assert cli("prune", "--all").returncode == 0
    image = store.get("mine")
    assert (image.digest, image.size, image.env["COURSE"]) == (DIGEST, 9253, "vision")
    assert list(unpack_root(store, image.layers).rglob("six.py"))


def test_the_image_keeps_its_digest_through_an_export(store, cli):
    assert cli("export", "mine", "--format", "oci", "-o", "mine.tar").returncode == 0
    shutil.rmtree(store.home)
    assert cli("import", "mine.tar", "--json").json["digest"] == DIGEST


def test_the_exported_image_imports_with_its_digest_and_its_lock(store, cli, tmp_path):
    shutil.rmtree(store.home)
    assert cli("import", "exported.tar", "--json").json["digest"] == DIGEST
    assert store.lock_of(store.get("mine")) == read_lock(tmp_path / "mine.lock.json")


def test_the_downloads_build_offline(store, cli, tmp_path):
    lock = (tmp_path / "mine.lock.json").read_bytes()
    assert cli("build", "mine.yaml", "--no-test", "--offline", "--json").json["name"] == "mine"
    assert (tmp_path / "mine.lock.json").read_bytes() == lock
