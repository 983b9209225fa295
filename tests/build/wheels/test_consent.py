"""With no runtime, build code runs on the host only if the user has agreed to exactly that."""

import json
import os
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest

from stackbuild.app import wheel_builder as builder
from stackbuild.app.workspace import Workspace
from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from support.builder import no_tools
from support.packages import sdist
from support.tools import posix_only

BACKEND = """\
import json, os, shutil, zipfile

open({ran!r}, "w").close()

def build_wheel(folder, settings):
    with zipfile.ZipFile(shutil.copy("demo-1.0-py3-none-any.whl", folder), "a") as wheel:
        seen = [dict(os.environ), os.listdir(os.path.expanduser("~"))]
        wheel.writestr("seen.json", json.dumps(seen))
"""
ASKS_FOR_TWO_PACKAGES = """\
from stackbuild.cli.terminal import Terminal
from stackbuild.build.wheels.builder import open_host

terminal = Terminal()
with terminal.stage("locking"):
    for package in ("first", "second"):
        open_host(package, "3.8", [], terminal)
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Returns a function that builds on a machine whose only runtime, Docker, is not running."""
    monkeypatch.setattr(builder, "candidates", lambda name: ("docker",))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("STACKBUILD_HOME", str(tmp_path))
    monkeypatch.delenv("STACKBUILD_BUILD_ON_HOST", raising=False)
    source = sdist("demo", backend=BACKEND.format(ran=str(tmp_path / "ran"))).write(tmp_path)
    return lambda: builder.wheel_builder(Workspace(load_settings(), Reporter())).build(
        source, "demo", tmp_path, system=None, python="3.8", get_wheels=no_tools, day=None
    )


@pytest.mark.parametrize("value", ["", "false"])
def test_without_consent_nothing_runs(build, tmp_path, monkeypatch, value):
    monkeypatch.setenv("STACKBUILD_BUILD_ON_HOST", value)
    with pytest.raises(StackbuildError, match="demo must be built from source") as raised:
        build()
    assert raised.value.code == "no-build-sandbox"
    assert all(way in raised.value.hint for way in ("Start Docker", "conda", "build-on-host"))
    assert not (tmp_path / "ran").exists()


def test_a_misspelt_setting_is_not_consent(build, tmp_path, monkeypatch):
    monkeypatch.setenv("STACKBUILD_BUILD_ON_HOST", "never")
    with pytest.raises(StackbuildError, match="STACKBUILD_BUILD_ON_HOST is 'never'"):
        build()
    assert not (tmp_path / "ran").exists()


def test_a_build_on_the_host_has_neither_the_users_variables_nor_home(build, tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text("build-on-host = true")
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    variables, home = json.loads(zipfile.ZipFile(build()).read("seen.json"))
    assert "MY_TOKEN" not in variables
    assert home == []


def _ask(tmp_path, **streams):
    env = os.environ | {"STACKBUILD_HOME": str(tmp_path), "STACKBUILD_BUILD_ON_HOST": ""}
    return subprocess.Popen([sys.executable, "-c", ASKS_FOR_TWO_PACKAGES], env=env, **streams)


def test_piped_input_is_not_consent(tmp_path):
    asking = _ask(tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert b"first must be built from source" in asking.communicate(b"y\ny\n")[1]
    assert asking.returncode == 1


@posix_only
@pytest.mark.parametrize(("answer", "exit_code"), [(b"y\n", 0), (b"\n", 1)])
def test_a_terminal_is_asked_once_and_the_default_is_no(tmp_path, answer, exit_code):
    ours, theirs = os.openpty()
    with _ask(tmp_path, stdin=theirs, stderr=theirs) as asking:
        os.close(theirs)
        os.write(ours, answer + b"n\n")
        shown = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert shown.count(b"directly on this machine? [y/N]") == 1
    assert asking.returncode == exit_code
