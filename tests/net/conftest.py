import json
import os
import random
import re

import pytest

from stackbuild.base.settings import KEYS, Settings, variable_for
from stackbuild.cli import main
from stackbuild.net import client
from support.mirror import Mirror, debian_base
from support.packages import conda, wheel


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setattr(client, "OUTAGE_PAUSE", 0.01)


@pytest.fixture
def mirror():
    with Mirror() as served:
        yield served


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path / "home", tmp_path / "cache")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A machine with no settings, ours or others'."""
    for name in list(os.environ):
        is_about_the_link = re.search(
            r"_PROXY$|_CA_BUNDLE$|^(GIT_)?SSL_|^PIP_|^CONDA", name.upper()
        )
        if is_about_the_link or name in map(variable_for, set(KEYS) - {"retry-seconds"}):
            monkeypatch.delenv(name)
    folder = tmp_path / "home"
    folder.mkdir()
    for name in ("STACKBUILD_HOME", "HOME", "USERPROFILE", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return folder


class Project:
    """`mine.yaml` on a mirror of tiny packages. Commands run here, with short pauses."""

    RECIPE = "framework: tensorflow==2.8.4\npython: 3.8\ncuda: none\n"
    BIG = conda("python", "3.8.20", {"noise": random.Random(1).randbytes(300_000)})
    BIG_PATH = f"/conda/{BIG.path}"

    def __init__(self, mirror, folder, monkeypatch, capsys):
        self.mirror, self.folder = mirror, folder
        self._monkeypatch, self._capsys = monkeypatch, capsys
        self.stock(mirror)
        mirror.activate(monkeypatch)
        monkeypatch.chdir(folder)
        self.write()

    def stock(self, mirror):
        tools = [conda(name) for name in ("pip", "setuptools", "bubblewrap")]
        mirror.add(*debian_base(), *tools, self.BIG, wheel("six"), wheel("pip"))
        mirror.add(conda("micromamba", extension=".tar.bz2"), wheel("tensorflow-cpu", "2.8.4"))

    def write(self, more=""):
        (self.folder / "mine.yaml").write_text(self.RECIPE + more)

    def move_to(self, name):
        """Another machine, with an empty store."""
        self._monkeypatch.setenv("STACKBUILD_HOME", str(self.folder / name))
        self.mirror.requests.clear()

    def __call__(self, *args):
        """The JSON. What went to stderr is left in `said`."""
        code = main([*map(str, args), "--json"])
        printed, self.said = self._capsys.readouterr()
        document = json.loads(printed)
        assert bool(code) == ("error" in document), document
        return document

    def build(self, *args):
        """The digest, or the error."""
        document = self("build", "mine.yaml", "--no-test", *args)
        return document.get("digest") or document["error"]


@pytest.fixture
def project(home, mirror, tmp_path, monkeypatch, capsys):
    return Project(mirror, tmp_path, monkeypatch, capsys)


_BUILT_ONCE = {}


@pytest.fixture
def usual(project):
    """The digest that a good network gives. The recipe is locked, and the store is empty."""
    lock = project.folder / "mine.lock.json"
    if not _BUILT_ONCE:
        _BUILT_ONCE.update(digest=project.build(), lock=lock.read_bytes())
    lock.write_bytes(_BUILT_ONCE["lock"])
    project.move_to("fresh")
    return _BUILT_ONCE["digest"]
