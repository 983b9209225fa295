import shutil
from pathlib import Path

import pytest

from stackbuild.base.files import bundled_folder
from stackbuild.base.settings import Settings
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.lock_status import with_writable_lock


@pytest.mark.parametrize(
    ("writable", "locked", "anew", "in_store"),
    [
        (True, False, False, False),
        (True, True, True, False),
        (False, True, False, False),
        (False, True, True, True),
        (False, False, False, True),
    ],
)
def test_a_new_lock_goes_to_the_store_if_its_folder_refuses_it(
    tmp_path, monkeypatch, writable, locked, anew, in_store
):
    def refuse(path):
        raise PermissionError(13, "Access is denied")

    for suffix in (".yaml", ".lock.json") if locked else (".yaml",):
        shutil.copy(bundled_folder("recipes") / f"tf-2.8-cpu{suffix}", tmp_path)
    if not writable:  # Under Program Files, only the attempt tells: the folder's mode does not.
        monkeypatch.setattr(Path, "touch", refuse)
    recipe = read_recipe(tmp_path / "tf-2.8-cpu.yaml")
    chosen = with_writable_lock(recipe, Settings(tmp_path / "home", tmp_path / "cache"), anew=anew)
    assert chosen.lock_path.is_relative_to(tmp_path / "home/locks") == in_store
