"""A real stack's whole life as a distro, behind the stand-in for wsl.exe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from stackbuild.cli import main
from stackbuild.recipe.catalogue import catalogue
from stackbuild.targets.wsl.places import HOME
from support.packages import wheel

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="needs real file owners"),
]


@pytest.fixture
def recipe(real_stack, windows, monkeypatch):
    """It is built in the real stack's store, where its layers are ready."""
    monkeypatch.setenv("STACKBUILD_HOME", str(real_stack.settings.home))
    Path("lab.yaml").write_text("extends: tf-2.8-cpu\npip: [tabulate]\n")
    yield "lab.yaml"
    main(["rm", "lab"])


def inside(script):
    command = ["wsl.exe", "-d", "lab", "--cd", "~", "-e", "sh", "-ec", script]
    return subprocess.check_output(command, encoding="utf-8")


def test_install_work_update_and_remove(wsl, windows, recipe):
    installed = wsl("install", catalogue()["tf-2.8-cpu"], "--name", "lab", "--json")
    assert installed.returncode == 0, installed
    passed = {check["name"] for check in installed.json["checks"] if check["status"] == "passed"}
    assert passed >= {"packages", "convolution", "training"}
    assert installed.json["checks"][-1]["detail"] == "this is a CPU stack"

    package = Path(wheel("hello").write(windows.drive("d"))).name
    inside(f"pip install --quiet --no-index /mnt/d/{package}; echo mine > 论文.txt")

    hiding = Path(wheel("tabulate", "0.0.1").write(windows.drive("d"))).name
    inside(f"pip install --quiet --no-index /mnt/d/{hiding}")
    assert wsl("update", catalogue()["tf-2.8-cpu"], "--json").json["changed"] is False
    (windows.root("lab") / "etc/apt/sources.list").write_text("")  # apt must stay off the network.

    updated = wsl("update", recipe, "--name", "lab", "--yes", "--json")
    assert updated.returncode == 0, updated
    done, replaced, staying = updated.json["notes"]
    assert (done, staying) == ("This distro is now lab.", "Your pip installs stay: hello")
    assert "replace your pip installs of: tabulate." in replaced
    assert inside("python -c 'import tabulate; print(tabulate.__file__)'").startswith("/opt/stack/")
    kept = inside("cat 论文.txt; python -c 'import tabulate, hello; print(hello.__file__)'")
    assert kept.startswith(f"mine\n{HOME}/.local/lib/")
    assert [one["digest"] for one in wsl("list", "--json").json] == [updated.json["digest"]]

    assert wsl("remove", "lab", "--yes").returncode == 0
    assert not windows.distros()
