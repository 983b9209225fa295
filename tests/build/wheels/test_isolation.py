"""What build code can reach in each runtime, on the real stack's Python."""

import json
import os
import socket
import tempfile
import uuid
import zipfile
from contextlib import suppress

import psutil
import pytest

from stackbuild.app.wheel_builder import wheel_builder
from stackbuild.app.workspace import Workspace
from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.build.wheels import pep517
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.resolver import relock
from stackbuild.resolve.wheel_builder import BuildFailedError
from support.packages import sdist, wheel
from support.running import only_sandbox, runtime_or_skip
from support.wsl import Windows, needs_stand_in

pytestmark = pytest.mark.real

SURVEY = """\
import json, os, shutil, socket, subprocess, sys, zipfile

def works(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True

def build_wheel(folder, config_settings=None, metadata_directory=None):
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", {marker!r}],
                     start_new_session=True)
    places = ["/", "/etc", "/opt/stack/lib", "/usr/bin", "/var", "/tmp", os.path.expanduser("~")]
    seen = dict(
        python="%d.%d" % sys.version_info[:2],
        variables=dict(os.environ),
        first_process=open("/proc/1/environ").read(),
        home=os.listdir(os.path.expanduser("~")),
        reads_file=works(open, {secret!r}),
        sees_drives=os.path.exists("/mnt/c"),
        connects=works(socket.create_connection, ("127.0.0.1", {port})),
        writable=[place for place in places if works(open, place + "/new", "w")],
        has_setuptools=not subprocess.call([sys.executable, "-c", "import setuptools"]),
    )
    with zipfile.ZipFile(shutil.copy("demo-1.0-py3-none-any.whl", folder), "a") as wheel:
        wheel.writestr("seen.json", json.dumps(seen))
"""


@pytest.fixture(params=["sandbox", "docker", pytest.param("wsl", marks=needs_stand_in)])
def runtime(request, real_stack, tmp_path, monkeypatch):
    """Yields a runtime's name, and afterwards checks that the build left nothing in it."""
    if request.param == "wsl":
        windows = _windows(tmp_path, monkeypatch)
        yield "wsl"
        assert windows.distros() == {}
    elif request.param == "docker":
        request.getfixturevalue("client")
        yield "docker"
    else:
        yield runtime_or_skip("sandbox", real_stack).name


def _windows(folder, monkeypatch):
    """Returns the stand-in, with the temporary folder on its drive C: as it is on Windows."""
    windows = Windows(folder / "windows", caller="windows")
    monkeypatch.setenv("PATH", windows.env["PATH"])
    monkeypatch.setattr(tempfile, "tempdir", str(windows.local_app_data))
    if os.geteuid() == 0:  # For root the stand-in uses chroot, in which bubblewrap cannot start.
        program = windows.bin / "wsl.exe"
        as_user = "exec unshare --user --map-user=1000 --map-group=1000 "
        program.write_text(program.read_text().replace("exec ", as_user, 1))
    return windows


def _processes_with(marker):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if marker in process.cmdline() else []
    return found


def test_a_build_has_the_stacks_python_and_nothing_of_the_users(
    runtime, build_in, tmp_path, monkeypatch
):
    secret, marker = tmp_path / "token.txt", uuid.uuid4().hex
    secret.write_text("hunter2")
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    monkeypatch.setenv("WSLENV", "MY_TOKEN")
    with socket.create_server(("127.0.0.1", 0)) as server:
        backend = SURVEY.format(secret=str(secret), port=server.getsockname()[1], marker=marker)
        built = build_in(runtime, sdist("demo", backend=backend).write(tmp_path))

    seen = json.loads(zipfile.ZipFile(built).read("seen.json"))
    assert "hunter2" not in str(seen)
    variables = seen.pop("variables")
    assert (variables["SOURCE_DATE_EPOCH"], variables["CC"]) == ("315532800", "false")
    del seen["first_process"]
    assert seen == {
        "python": "3.8",
        "home": [],
        "reads_file": False,
        "sees_drives": False,
        "connects": False,
        "writable": ["/tmp", "/build/home"],
        "has_setuptools": False,
    }
    assert _processes_with(marker) == []


@pytest.mark.parametrize("runtime", ["sandbox", "docker"], indirect=True)
def test_a_build_that_never_ends_is_stopped(runtime, build_in, tmp_path, monkeypatch):
    monkeypatch.setattr(pep517, "TIME_LIMIT", 2)
    source = sdist("demo", backend="import time; time.sleep(600)").write(tmp_path)
    with pytest.raises(StackbuildError, match="The build of demo was stopped") as raised:
        build_in(runtime, source)
    assert raised.value.code == "build-timeout"


@only_sandbox
@pytest.mark.parametrize(
    "link",
    [
        "os.symlink(private + '/demo-1.0-py3-none-any.whl', folder + '/demo-1.0-py3-none-any.whl')",
        "os.rmdir(folder); os.symlink(private, folder)",
    ],
    ids=["wheel", "folder"],
)
def test_a_link_to_a_wheel_of_the_host_is_not_followed(runtime, build_in, tmp_path, link):
    private = wheel("demo").write(tmp_path / "private").parent
    backend = f"import os\nprivate = {str(private)!r}\ndef build_wheel(folder, settings): {link}"
    with pytest.raises(BuildFailedError, match="left 0 wheels"):
        build_in("sandbox", sdist("demo", backend=backend).write(tmp_path))


@needs_stand_in
def test_windows_without_virtualisation_is_told_how_to_turn_it_on(build_in, tmp_path, monkeypatch):
    _windows(tmp_path, monkeypatch).set(error="HCS_E_HYPERV_NOT_INSTALLED")
    with pytest.raises(StackbuildError, match=r"(?i)virtual") as raised:
        build_in("wsl", sdist("demo").write(tmp_path))
    assert raised.value.code == "no-build-sandbox"


def test_every_runtime_compiles_c(runtime, real_stack, tmp_path, monkeypatch):
    (project := tmp_path / "plain").mkdir()
    (project / "plain.c").write_text(f"int {runtime}(void) {{ return 0; }}")
    extension = "setuptools.Extension('plain', ['plain.c'])"
    setup = (
        f"import setuptools; setuptools.setup(name='plain', version='1', ext_modules=[{extension}])"
    )
    (project / "setup.py").write_text(
        f"# No earlier run has this in its cache: {uuid.uuid4()}\n{setup}"
    )
    (tmp_path / "c.yaml").write_text("extends: tf-2.8-cpu\npip: [./plain]\n")
    monkeypatch.setattr("stackbuild.app.wheel_builder.candidates", lambda name: (runtime,))
    workspace = Workspace(real_stack.settings, Reporter())
    with real_stack.store.in_use():
        recipe = read_recipe(tmp_path / "c.yaml")
        lock = relock(
            recipe, real_stack.settings, Reporter(), wheel_builder(workspace), refresh=False
        )
    assert lock.extensions[0].binaries == ("plain.cpython-38-x86_64-linux-gnu.so",)
