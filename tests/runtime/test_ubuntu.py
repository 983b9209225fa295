"""Machines that restrict user namespaces, as Ubuntu does from 24.04.

A script that gives bubblewrap's complaint and a folder of kernel settings stand in for AppArmor.
"""

import json
import re
import shutil
import subprocess

import pytest

from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.settings import Settings
from stackbuild.cli import main
from stackbuild.doctor.readiness import sandbox_readiness
from stackbuild.runtime import bubblewrap
from stackbuild.runtime.protocol import RunRequest
from support.mirror import debian_base
from support.packages import conda, wheel
from support.running import runtime_or_skip, without_runtimes
from support.tools import needs

pytestmark = pytest.mark.skipif(not HOST_RUNS_STACKS, reason="needs Linux on x86-64")

DENIED = "bwrap: setting up uid map: Permission denied"
IN_A_CONTAINER = "bwrap: No permissions to create a new namespace"
REMEDY = """
  sudo apt-get install -y bubblewrap
  echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) {{ userns, }}' \
| sudo tee {0}/bwrap
  sudo apparmor_parser -r {0}/bwrap"""


@pytest.fixture
def refuse(tmp_path, monkeypatch):
    """Returns a function that makes the lock's bubblewrap fail on an Ubuntu host."""
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(bubblewrap, "KERNEL_SETTINGS", tmp_path)
    monkeypatch.setattr(bubblewrap, "APPARMOR_PROFILES", tmp_path)
    for module in ("build.bubblewrap", "app.build"):
        monkeypatch.setattr(f"stackbuild.{module}.sandbox_folder", lambda *_: tmp_path)

    def refuse(complaint):
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/bwrap").write_text(f"#!/bin/sh\necho '{complaint}' >&2; exit 1")
        (tmp_path / "bin/bwrap").chmod(0o755)

    return refuse


@pytest.fixture
def build(mirror, tmp_path, monkeypatch):
    """Returns a function that builds a tiny stack on a machine with no other runtime."""
    tools = [conda(name) for name in ("pip", "setuptools", "bubblewrap")]
    mirror.add(*debian_base(), *tools, conda("python", "3.8.20"))
    mirror.add(conda("micromamba", "2.9.0", extension=".tar.bz2"), wheel("tensorflow-cpu", "2.8.4"))
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("framework: tensorflow==2.8.4\npython: 3.8\ncuda: none\n")
    home = {"STACKBUILD_HOME": str(tmp_path / "home")}
    for name, value in (mirror.env | without_runtimes(tmp_path) | home).items():
        monkeypatch.setenv(name, value)
    return lambda *options: main(["build", str(recipe), *options])


@pytest.mark.real
@needs("bwrap")
def test_the_systems_bubblewrap_comes_before_docker(real_stack, refuse):
    system = shutil.which("bwrap")
    if subprocess.run([system, "--ro-bind", "/", "/", "true"]).returncode:
        pytest.skip("the system's bubblewrap does not start")
    refuse(DENIED)
    runtime = runtime_or_skip(None, real_stack)
    assert (runtime.name, runtime.bwrap[0]) == ("sandbox", system)
    assert runtime.capture(RunRequest(("python", "-c", "print(6 * 7)")), 60).stdout == "42\n"


def test_build_stops_before_the_download_and_offers_a_profile(build, refuse, tmp_path, capsys):
    refuse(DENIED)
    assert build("--json") == 1
    error = json.loads(capsys.readouterr().out)["error"]
    assert error["code"] == "no-runtime"
    assert REMEDY.format(tmp_path) in error["hint"]
    assert "sysctl" not in error["hint"]
    assert "--no-test" in error["hint"]
    assert not list(tmp_path.glob("home/images/blobs/*/*"))
    assert build("--no-test") == 0


def test_in_a_container_build_warns_first_and_says_that_nothing_was_tested(build, refuse, capsys):
    refuse(IN_A_CONTAINER)
    assert build() == 0
    output = capsys.readouterr()
    assert re.fullmatch(r"Built .*, but it was NOT tested\.", output.out.splitlines()[-1])
    before, warning, after = output.err.partition("will be built, but not tested")
    assert warning
    assert "layers: done" in after
    assert "AppArmor" not in before
    assert build("--json") == 0
    assert json.loads(capsys.readouterr().out)["tested"] is False


@pytest.mark.parametrize("refused", ["unshare", "home/sandboxes/key/opt/stack/bin/bwrap"])
def test_doctor_gives_the_same_remedy_and_sees_it_work(refuse, tmp_path, monkeypatch, refused):
    refuse(DENIED)
    (tmp_path / refused).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "bin/bwrap").rename(tmp_path / refused)
    monkeypatch.setenv("PATH", f"{tmp_path}:{tmp_path}/bin")
    settings = Settings(tmp_path / "home", tmp_path / "cache")
    assert REMEDY.format(tmp_path) in sandbox_readiness(settings, 60).fix
    (tmp_path / "bin/bwrap").write_text("#!/bin/sh\n")
    (tmp_path / "bin/bwrap").chmod(0o755)
    found = sandbox_readiness(settings, 60)
    assert found.ready
    assert str(tmp_path / "bin/bwrap") in found.detail


@pytest.mark.parametrize("name", ["bwrap", "bwrap-userns-restrict"])
def test_a_profile_that_the_machine_has_is_loaded_and_never_replaced(refuse, tmp_path, name):
    (tmp_path / name).touch()
    assert bubblewrap.namespace_error(DENIED, tmp_path).hint.splitlines()[1:] == [
        "  sudo apt-get install -y bubblewrap",
        f"  sudo apparmor_parser -r {tmp_path / name}",
    ]


@needs("apparmor_parser")
def test_apparmor_compiles_the_profile():
    if not (bubblewrap.APPARMOR_PROFILES / "abi/4.0").exists():
        pytest.skip("needs AppArmor 4")
    compile_only = ["apparmor_parser", "--skip-kernel-load", "--skip-cache"]
    subprocess.run(compile_only, input=bubblewrap.APPARMOR_PROFILE.encode(), check=True)
