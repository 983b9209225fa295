import json

import pytest


def rendered(cli, folder, stack):
    assert cli("render", stack, "-o", folder).returncode == 0
    _comment, text = (folder / ".devcontainer/devcontainer.json").read_text().split("\n", 1)
    return json.loads(text)


def test_it_builds_the_rendered_dockerfile_and_asks_for_a_gpu_only_with_cuda(cli, tmp_path):
    settings = rendered(cli, tmp_path, "tf-2.7-cu112")
    # The schema makes both paths relative to the file's own folder.
    build = {key: tmp_path / ".devcontainer" / path for key, path in settings["build"].items()}
    assert build["dockerfile"].samefile(tmp_path / "Dockerfile")
    assert (build["context"] / "stack-files").is_dir()
    assert settings["hostRequirements"] == {"gpu": "optional"}
    assert "hostRequirements" not in rendered(cli, tmp_path, "tf-2.8-cpu")


@pytest.mark.parametrize("name", [".devcontainer/devcontainer.json", ".devcontainer.json"])
def test_the_users_own_stays_the_only_one(cli, tmp_path, name):
    mine = tmp_path / "project" / name
    mine.parent.mkdir(parents=True)
    mine.write_text('{"image": "mine"}')
    finished = cli("render", "tf-2.8-cpu", "-o", "project")
    assert (finished.returncode, "of your own" in finished.stderr) == (0, True)
    assert list((tmp_path / "project").rglob("*devcontainer.json")) == [mine]
    assert mine.read_text() == '{"image": "mine"}'
