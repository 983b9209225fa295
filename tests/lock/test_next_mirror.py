"""Locking with two mirrors. `first` is the better one, and `mirror` has all that a stack needs."""

from datetime import date

import pytest

from stackbuild.errors import StackbuildError
from stackbuild.lock.file import lock_to_json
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


def test_the_next_is_asked_only_for_what_the_first_lacks(lock, first, mirror, warnings):
    first.add(wheel("table", "1"))
    mirror.add(wheel("table", "1"), wheel("table", "2"), wheel("rare"), wheel("array", "1.5"))
    assert versions(lock("pip: [table]").wheels)["table"] == "1"
    assert not [path for path in mirror.paths if path.startswith("/pypi")]

    locked = lock("pip: [table>=2, rare]")
    expected = {"array": "1.4.2", "frame-cpu": "2.0", "rare": "1.0", "table": "2"}
    assert versions(locked.wheels) == expected
    assert "127.0.0.1" not in lock_to_json(locked)
    assert versions(lock("pip: [table]", keep=[locked]).wheels)["table"] == "2"
    assert not warnings


def test_the_period_holds_on_every_mirror(lock, first, mirror):
    for each in (first, mirror):
        each.add(wheel("table", "3"), uploaded="2024-01-01")
    mirror.add(wheel("table", "1"))
    mirror.add(wheel("table", "2"), uploaded="2022-01-01")
    assert versions(lock("pip: [table]").wheels)["table"] == "1"
    assert not lock.notes


@pytest.mark.parametrize("version", ["1", "9"])
def test_a_private_project_leaves_the_period_rather_than_lose_to_a_namesake(
    lock, first, mirror, version
):
    (ours,) = first.add(wheel("ours", "1", {"ours.py": "private"}), uploaded="2023-01-01")
    mirror.add(wheel("ours", version))
    assert ours in lock("pip: [ours]").wheels
    assert "ours 1 (2023-01-01)" in lock.notes[0]


def test_a_namesake_is_taken_only_when_asked_for_and_with_a_warning(lock, first, mirror, warnings):
    (ours,) = first.add(wheel("ours", "1"))
    mirror.add(wheel("ours", "9"))
    theirs = lock("pip: [ours>1]")
    assert versions(theirs.wheels)["ours"] == "9"
    assert ["share no file" in warning for warning in warnings] == [True]
    assert ours in lock("pip: [ours]", keep=[theirs]).wheels


def test_a_private_mirror_without_dates_keeps_its_own_projects(lock, first, mirror):
    first.upload_dates = False
    (ours,) = first.add(wheel("ours", "1"))
    mirror.add(wheel("ours", "9"))
    with pytest.raises(StackbuildError, match="ours of its own") as caught:
        lock("pip: [ours]")
    assert (caught.value.code, "`index:`" in caught.value.hint) == ("no-upload-dates", True)
    assert ours in lock("pip: [ours]", as_of=date.today()).wheels


@pytest.mark.parametrize("fault", ["page", "file", "login", "dates"])
def test_a_mirror_that_fails_after_its_greeting_gives_way(lock, first, mirror, warnings, fault):
    mirror.add(wheel("array", "1.6"), uploaded="2024-01-01")
    if fault == "file":
        del first.files[first.path_of(FRAME[1])]
    elif fault == "dates":
        first.add(wheel("array", "1.6"))
        first.upload_dates, first.pages["/pypi/pip/"] = False, "<html></html>"
    else:
        first.faults["/pypi/array/"] += [("status", 410 if fault == "page" else 401)] * 20
    assert set(lock().wheels) == {package.locked() for package in FRAME}
    assert first.url in warnings[0]


def test_a_failing_index_is_not_blamed_on_the_mirrors(lock, first, warnings):
    first.faults["/index/array/"] += [("status", 410)] * 20
    with pytest.raises(StackbuildError, match="410"):
        lock(index=first.index)
    assert not warnings


def test_a_source_package_may_be_on_the_next(lock, first, mirror):
    mirror.add(sdist("plain"))
    assert "plain" in versions(lock("pip: [plain]").wheels)


def test_dead_mirrors_of_every_source_give_way(lock, mirror, warnings, monkeypatch):
    with dead_address() as dead:
        for name in (PYPI, CONDA, DEBIAN):
            monkeypatch.setenv(name, f"{dead} {mirror.env[name]}")
        assert lock().version == "2.0"
    assert [dead in warning for warning in warnings] == [True]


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
