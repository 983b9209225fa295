"""Locking with two mirrors. `first` is the better one, and `mirror` has all that a stack needs."""

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.model.lock_json import lock_to_json
from stackbuild.net import client
from support.locking import versions
from support.mirror import Mirror, dead_address, debian_base
from support.packages import conda, sdist, wheel

PYPI, CONDA, DEBIAN = (f"STACKBUILD_{name}_MIRROR" for name in ("PYPI", "CONDA", "DEBIAN"))
FRAME = (wheel("frame-cpu", "2.0", depends=["array<2"]), wheel("array", "1.4.2"))


@pytest.fixture
def warnings(lock, monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0, 0, 0))
    said = []
    lock.warn = said.append
    return said


@pytest.fixture
def first(lock, mirror, warnings, monkeypatch):
    with Mirror() as better:
        better.add(*FRAME, wheel("pip"))
        monkeypatch.setenv(PYPI, f"{better.env[PYPI]} {mirror.env[PYPI]}")
        yield better


def test_the_next_is_asked_only_for_what_the_first_lacks(lock, first, mirror):
    first.add(wheel("table", "1"))
    mirror.add(wheel("table", "1"), wheel("table", "2"), wheel("rare", "1", depends=["table"]))
    mirror.add(wheel("rare", "2"), uploaded="2022-01-01")
    locked = lock("pip: [rare]")
    assert versions(locked.wheels).items() >= {("table", "1"), ("rare", "1")}
    assert "/pypi/table/" not in mirror.paths
    assert "127.0.0.1" not in lock_to_json(locked)


def test_a_file_that_the_first_lists_and_lacks_comes_from_the_next(lock, first, mirror):
    del first.files[first.path_of(FRAME[1])]
    assert set(lock().wheels) == {package.locked() for package in FRAME}


def test_a_source_package_may_be_on_the_next(lock, first, mirror):
    mirror.add(sdist("plain"))
    assert "plain" in versions(lock("pip: [plain]").wheels)


def test_dead_conda_and_debian_mirrors_give_way(lock, mirror, warnings, monkeypatch):
    with dead_address() as dead:
        for name in (CONDA, DEBIAN):
            monkeypatch.setenv(name, f"{dead} {mirror.env[name]}")
        assert lock().version == "2.0"


def test_a_conda_mirror_that_lacks_a_package_or_version_gives_way(lock, first, mirror, monkeypatch):
    monkeypatch.setenv(CONDA, f"{first.env[CONDA]} {mirror.env[CONDA]}")
    first.add(conda("python", "3.8.1"), conda("codec", "1"))
    mirror.add(conda("codec", "1"), conda("codec", "2"))
    assert versions(lock("conda: [codec]").conda)["codec"] == "1"
    assert versions(lock("conda: [codec>=2]").conda)["codec"] == "2"
    with pytest.raises(StackbuildError, match="no build that matches"):
        lock("conda: [codec>=3]")


@pytest.mark.parametrize("next_is_dead", [False, True])
def test_a_busy_mirror_is_waited_for_only_if_no_other_serves(
    lock, first, mirror, monkeypatch, next_is_dead
):
    monkeypatch.setenv("STACKBUILD_RETRY_SECONDS", "300")
    monkeypatch.setattr(client, "OUTAGE_PAUSE", 0)
    first.add(*debian_base(), conda("python", "3.8.1"), conda("bubblewrap"))
    first.add(conda("micromamba", extension=".tar.bz2"))
    lists = (
        "/conda/linux-64/repodata.json",
        "/debian/dists/bookworm/main/binary-amd64/Packages.xz",
    )
    for path in lists:
        first.faults[path] += [("cut", 0)] * 10
    with dead_address() as dead:
        for name in (CONDA, DEBIAN):
            monkeypatch.setenv(
                name, f"{first.env[name]} {dead if next_is_dead else mirror.env[name]}"
            )
        monkeypatch.setenv("STACKBUILD_DEBIAN_KEYRING", first.env["STACKBUILD_DEBIAN_KEYRING"])
        monkeypatch.setenv("STACKBUILD_DEBIAN_SNAPSHOT", dead)
        assert lock().version == "2.0"
    assert [bool(first.faults[path]) for path in lists] == [not next_is_dead] * 2


def test_once_one_conda_mirror_recovers_no_other_is_waited_for(lock, first, mirror, monkeypatch):
    monkeypatch.setenv("STACKBUILD_RETRY_SECONDS", "300")
    monkeypatch.setattr(client, "OUTAGE_PAUSE", 0)
    monkeypatch.setenv(CONDA, f"{first.env[CONDA]} {mirror.env[CONDA]}")
    first.add(conda("python", "3.8.1"), conda("bubblewrap"))
    first.add(conda("micromamba", extension=".tar.bz2"))
    path = "/conda/linux-64/repodata.json"
    first.faults[path] += [("cut", 0)] * 10
    mirror.faults[path] += [("cut", 0)] * 30
    with pytest.raises(StackbuildError, match="no package named misspelt"):
        lock("conda: [misspelt]")
    assert mirror.faults[path]
