"""A name that a private index has, or may have, comes from there or the lock fails."""

import pytest

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.net import client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from support.locking import versions
from support.mirror import Mirror, dead_address
from support.packages import wheel

PYPI = "STACKBUILD_PYPI_MIRROR"
OURS, NAMESAKE = wheel("ours", "1"), wheel("ours", "9")


@pytest.fixture
def private(mirror, monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0, 0, 0))
    mirror.add(NAMESAKE, wheel("user", depends=["ours"]))
    with Mirror() as serving:
        serving.add(OURS)
        yield serving


@pytest.fixture(params=["index:", "first mirror", "PIP_EXTRA_INDEX_URL", "pip.conf"])
def lock_with(request, lock, mirror, monkeypatch, tmp_path):
    """Locks with a private index, which is named in each of the ways that users name one."""

    def run(address, pip):
        if request.param == "first mirror":
            monkeypatch.setenv(PYPI, f"{address} {mirror.env[PYPI]}")
        elif request.param == "PIP_EXTRA_INDEX_URL":
            monkeypatch.setenv("PIP_EXTRA_INDEX_URL", address)
        elif request.param == "pip.conf":
            (tmp_path / "pip.conf").write_text(f"[global]\nextra-index-url =\n  {address}\n")
            monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        return lock(f"pip: [{pip}]", index=address if request.param == "index:" else None)

    return run


def hashes(locked):
    return {file.name: file.sha256 for file in locked.wheels}


@pytest.mark.parametrize("has_dates", [True, False])
def test_the_private_package_wins_and_the_rest_comes_from_pypi(lock_with, private, has_dates):
    private.upload_dates = has_dates
    found = hashes(lock_with(private.env[PYPI], "user"))
    assert found["ours"] == OURS.sha256
    assert found.keys() == {"ours", "user", "frame-cpu", "array"}


@pytest.mark.parametrize("status", [401, 403, 500])
def test_a_refusal_fails_the_lock(lock_with, private, mirror, status):
    private.faults["/pypi/ours/"] += [("status", status)] * 50
    with pytest.raises(StackbuildError, match=f"HTTP {status}"):
        lock_with(private.env[PYPI], "user")
    assert "/pypi/ours/" not in mirror.paths


def test_an_outage_fails_the_lock(lock_with, private):
    with dead_address() as dead, pytest.raises(StackbuildError, match="Cannot reach") as caught:
        lock_with(dead, "ours")
    assert "replace a private one" in caught.value.hint


def test_no_fitting_version_fails_the_lock(lock_with, private):
    with pytest.raises(StackbuildError, match="No release matches ours>1"):
        lock_with(private.env[PYPI], "ours>1")


def test_no_fitting_platform_fails_the_lock(lock_with, private, mirror):
    private.add(wheel("native", "1", tag="cp38-cp38-win_amd64"))
    mirror.add(wheel("native", "1"))
    with pytest.raises(StackbuildError, match="native"):
        lock_with(private.env[PYPI], "native")


def test_copies_of_public_files_borrow_their_dates(lock_with, private, mirror):
    private.upload_dates = False
    old, new = wheel("table", "1"), wheel("table", "2")
    private.add(old, new)
    mirror.add(old, wheel("table", "1.5"))
    mirror.add(new, uploaded="2022-01-01")
    assert versions(lock_with(private.env[PYPI], "table").wheels)["table"] == "1"


def test_a_wheel_from_pips_extra_index_can_be_downloaded(lock, private, monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private.env[PYPI])
    (file,) = (file for file in lock("pip: [ours]").wheels if file.name == "ours")
    downloads = Downloads(Settings(tmp_path, tmp_path / "empty"), load_mirrors(), Reporter())
    assert downloads.get(file).read_bytes() == OURS.content


def test_pips_two_indexes_may_not_disagree_on_a_name(lock, private, mirror, monkeypatch):
    monkeypatch.delenv(PYPI)
    monkeypatch.setenv("PIP_INDEX_URL", private.env[PYPI])
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", mirror.env[PYPI])
    assert "array" in hashes(lock())
    with pytest.raises(StackbuildError, match="different packages named ours"):
        lock("pip: [ours]")


@pytest.fixture
def pytorch(monkeypatch):
    with Mirror(json_pages=False, upload_dates=False) as serving:
        monkeypatch.setenv("STACKBUILD_TORCH_INDEX", serving.url)
        serving.add(wheel("frame-cpu", "2.0+cu113", depends=["array", "six"]), source="index")
        serving.faults["/index/six/"] += [("status", 403)] * 50
        yield serving


def test_pytorchs_403_means_absent_and_its_copies_keep_to_the_period(lock, mirror, pytorch):
    late, later = wheel("array", "1.8"), wheel("array", "1.9")
    mirror.add(wheel("six"), wheel("audio", "0.8.1"))
    mirror.add(late, uploaded="2023-01-01")
    pytorch.add(late, later, wheel("audio", "0.8.2"), source="index")
    locked = lock("pip: [audio]", index=pytorch.index)
    assert {(file.name, file.version, file.source) for file in locked.wheels} == {
        ("frame-cpu", "2.0+cu113", "index"),
        ("audio", "0.8.2", "index"),
        ("array", "1.4.2", "pypi"),
        ("six", "1.0", "pypi"),
    }


def test_pytorchs_index_in_pips_settings_does_not_change_the_build(lock, pytorch, monkeypatch):
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", pytorch.index)
    assert lock().version == "2.0"
