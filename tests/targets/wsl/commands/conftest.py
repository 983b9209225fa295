import json
import shutil
from dataclasses import dataclass, replace

import pytest

from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.base.settings import Settings
from stackbuild.cli import main
from stackbuild.model import places
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import lock_to_json
from stackbuild.store.store import Store
from support.packages import conda, deb
from support.wsl import FOR_UPDATES, Windows, programs

# It is the test command's interpreter, so it answers in that command's place.
PYTHON = """#!/bin/sh
[ ! -e /etc/instead ] || . /etc/instead
echo '{"checks": [{"name": "sum", "status": "passed", "detail": "'"$USER $*"'"}]}'
"""


@dataclass(frozen=True)
class Ran:
    returncode: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def code(self):
        return self.json["error"]["code"]


@pytest.fixture
def windows(tmp_path, monkeypatch):
    for tool in ("bsdtar", "bwrap", "unshare", "ldd"):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    made = Windows(tmp_path / "windows")
    monkeypatch.setenv("PATH", made.env["PATH"])
    monkeypatch.setenv("STACKBUILD_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("WSL_DISTRO_NAME", raising=False)
    monkeypatch.chdir(tmp_path)
    return made


@pytest.fixture
def wsl(windows, capsys):
    """Runs `stackbuild wsl`, in this process since that is much the quicker."""

    def run(*args):
        return Ran(main(["wsl", *map(str, args)]), *capsys.readouterr())

    return run


@pytest.fixture
def store(tmp_path):
    return Store(Settings(tmp_path / "home", tmp_path / "home/cache"))


@pytest.fixture
def tiny(store):
    """Puts a stack into the store. It has this machine's shell, and no real Python."""

    def build(
        name="tiny", *, files=None, cuda=None, cudnn=None, updatable=False, prefix=None, run=()
    ):
        lock = replace(_lock(name, cuda, cudnn), run=run)
        ours = {f"{places.SYSTEM_COMMANDS}/python": PYTHON, places.LOCK: lock_to_json(lock)}
        tools = programs("sh cat " + FOR_UPDATES * updatable)
        stack = {path: text.encode() for path, text in (ours | (files or {})).items()}
        layers = [store.add_layer(_writing(part)) for part in (tools, prefix, stack) if part]
        return store.save(name, {"architecture": "amd64", "os": "linux"}, layers)

    return build


def _writing(files):
    def write(sink):
        writer = LayerWriter(sink, lambda count: None)
        for path, content in files.items():
            writer.small_file(path, content, 0o755)
        writer.close()

    return write


def _lock(name, cuda, cudnn):
    return Lock(
        name=name,
        recipe_fingerprint="0" * 64,
        framework="tensorflow",
        distribution="tensorflow",
        version="2.7.4",
        python="3.8",
        cuda=cuda,
        cudnn=cudnn,
        as_of=None,
        libraries=(),
        constraints=(),
        debian_snapshot="20200712T101637Z",
        base=(deb("mount").locked(),),
        debian=(),
        conda=(),
        wheels=(),
        sandbox=(),
        micromamba=conda("micromamba").locked(),
    )
