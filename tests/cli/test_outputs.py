"""An output option replaces an earlier output of its kind, and no other file."""

import pytest

from stackbuild.base.settings import Settings
from stackbuild.store.store import Store
from support.distro import stack_of
from support.machine import BASE, Machine

RECIPE, LOCK = "paper.yaml", "paper.lock.json"


@pytest.fixture
def lab(tmp_path, capsys, monkeypatch):
    lab = Machine(tmp_path, capsys, monkeypatch)
    stack_of(Store(Settings(tmp_path / "home", tmp_path / "cache")), {"a": b"1"})
    lab.write({RECIPE: BASE, LOCK: '{"format": 1}', "environment.yml": "name: a", "a.py": "1"})
    return lab


@pytest.mark.parametrize(
    "command",
    [
        ("sbom", "tiny", "-o"),
        ("export", "tiny", "--format", "oci", "-o"),
        ("export", "tiny", "--format", "wsl", "-o"),
        ("test", "absent", "--junit"),
        ("new", "jax", "--offline", "--force", "-o"),
    ],
    ids=lambda command: command[0],
)
def test_a_file_of_another_kind_is_left_as_it_is(lab, command):
    for name in (LOCK, "environment.yml", "a.py", *([] if "new" in command else [RECIPE])):
        before = (lab.folder / name).read_bytes()
        assert lab.error(*command, name, code=2)["code"] == "file-exists"
        assert (lab.folder / name).read_bytes() == before
    if "test" not in command:
        assert lab(*command, "out") == lab(*command, "out")


def test_render_leaves_a_folder_of_the_users_as_it_is(lab):
    lab.write({"stack-files/requirements.txt": "mine"})
    assert lab.error("render", "tf-2.8-cpu", "-o", ".", code=2)["code"] == "file-exists"
    assert (lab.folder / "stack-files/requirements.txt").read_text() == "mine"
    assert lab("render", "tf-2.8-cpu", "-o", "out") == lab("render", "tf-2.8-cpu", "-o", "out")
