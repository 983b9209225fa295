"""Commands whose standard streams are closed, or whose locale allows only ASCII."""

import json
import os
import subprocess
import sys

import pytest

from support.running import runtime_or_skip

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sh and the C locale")
ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


@pytest.fixture
def shell(tmp_path):
    def run(words, **env):
        ran = subprocess.run(
            ["sh", "-c", f'"$0" -m stackbuild {words}', sys.executable],
            env=os.environ | {"STACKBUILD_HOME": str(tmp_path / "home")} | env,
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
        )
        assert "Traceback" not in ran.stderr
        return ran

    return run


def test_diagnose_says_that_its_input_is_closed(shell):
    ran = shell("diagnose - <&-")
    assert (ran.returncode, "it is closed" in ran.stderr) == (2, True)


@pytest.mark.parametrize("closing", ["2>&-", "<&- >&- 2>&-"])
def test_a_build_needs_no_streams(shell, project, closing):
    ran = shell(f"build {project.folder}/tiny.yaml --no-test {closing}", **project.env)
    assert ran.returncode == 0
    assert [image["digest"] for image in project.run("images", "--json")] == [project.digest]


def test_an_error_that_cannot_be_printed_is_no_crash(shell):
    assert shell("rm missing --json >/dev/full").returncode != 0


def test_a_stacks_command_gets_the_null_device_for_a_closed_stream(shell, real_stack):
    runtime_or_skip("sandbox", real_stack)
    command = f"run {real_stack.image.name} --runtime sandbox readlink /proc/self/fd/0 <&-"
    assert shell(command, STACKBUILD_HOME=str(real_stack.settings.home)).stdout == "/dev/null\n"


def test_a_recipe_may_name_any_file_in_an_ascii_locale(shell, tmp_path):
    (tmp_path / "依赖.txt").write_text("six ===== 1\n")
    (tmp_path / "a.yaml").write_text("framework: jax\npip: [-r 依赖.txt]\n", "utf-8")
    error = json.loads(shell("lock a.yaml --json", **ASCII).stdout)["error"]
    assert "six ===== 1" in error["message"]


def test_a_variable_keeps_its_letters_in_an_ascii_locale(shell, real_stack):
    runtime_or_skip("sandbox", real_stack)
    store, image = real_stack.store, real_stack.image
    settings = image.config["config"]
    config = image.config | {"config": settings | {"Env": [*settings["Env"], "WHO=Zoë 数据"]}}
    store.save("accented", config, image.layers)
    try:
        ran = shell("run accented printenv WHO", STACKBUILD_HOME=str(store.home), **ASCII)
    finally:
        store.remove("accented")
    assert ran.stdout == "Zoë 数据\n"
