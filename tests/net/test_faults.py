"""`build` on a bad network ends in the usual digest or a clear error."""

from collections import Counter

import pytest

from stackbuild.net import client
from support.locking import conda_python
from support.mirror import Mirror, dead_address
from support.packages import wheel

PORTAL = "<html><body><form>Sign in to the campus network</form></body></html>"
CUT = ("cut", 100_000)
LIST = "/conda/linux-64/repodata.json"


def ranges(mirror, path):
    return [request.headers.get("Range") for request in mirror.requests if request.path == path]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setenv("STACKBUILD_RETRY_SECONDS", "60")


@pytest.mark.parametrize(
    ("faults", "asked"),
    [
        ([CUT], [None, "bytes=100000-"]),
        ([("stall", 131_072)], [None, "bytes=131072-"]),
        ([("throttle", 10_000)], [None]),
        ([("status", 429), ("status", 500), ("status", 503)], [None] * 4),
        ([CUT, ("shift", -500)], [None, "bytes=100000-"]),
        ([CUT, ("shift", 500)], [None, "bytes=100000-", None]),
        ([CUT, ("lie", -500)], [None, "bytes=100000-", None]),
    ],
    ids=["dropped", "stalled", "throttled", "busy", "early range", "late range", "false range"],
)
def test_a_fault_is_ridden_out(project, usual, mirror, monkeypatch, faults, asked):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.5)
    mirror.faults[project.BIG_PATH] = list(faults)
    assert project.build() == usual
    assert ranges(mirror, project.BIG_PATH) == asked


def test_a_server_that_ignores_ranges_cannot_set_a_download_back(project, usual, mirror):
    mirror.ranges, mirror.faults[project.BIG_PATH] = False, [CUT, *[("cut", 10)] * 4]
    assert "broke off" in project.build()["message"]
    assert project.build() == usual
    assert ranges(mirror, project.BIG_PATH)[-1] == "bytes=100000-"


@pytest.mark.parametrize("outage", [("hang up", None), ("status", 503), ("cut", 0)])
def test_an_outage_is_waited_for_aloud(project, usual, mirror, patient, monkeypatch, outage):
    monkeypatch.setattr(client, "_NOTICE_SECONDS", 0)
    mirror.faults[project.BIG_PATH] = [CUT, *[outage] * 30]
    assert project.build() == usual
    assert "Retrying for up to 60 s." in project.said
    assert set(ranges(mirror, project.BIG_PATH)[1:]) == {"bytes=100000-"}


def test_a_network_that_never_answered_is_not_waited_for(project, usual, patient, monkeypatch):
    with dead_address() as dead:
        monkeypatch.setenv("STACKBUILD_CONDA_MIRROR", dead)
        error = project.build()
    assert f"Cannot reach {dead}" in error["message"]
    assert "`proxy`" in error["hint"]
    assert "Retrying" not in project.said


def test_a_failure_elsewhere_ends_the_waiting(project, usual, mirror, patient):
    mirror.faults[project.BIG_PATH] = [("status", 503)] * 100_000
    wheel = next(path for path in mirror.files if "tensorflow" in path)
    del mirror.files[wheel]
    assert project.build()["code"] == "not-found"
    assert mirror.faults[project.BIG_PATH]


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (("page", PORTAL), "hash-mismatch", "sign-in page"),
        (("status", 503), "network", "HTTP 503"),
        (("hang up", None), "network", "Cannot reach"),
    ],
)
def test_after_an_error_nothing_is_fetched_twice(project, usual, mirror, fault, code, said):
    mirror.faults[project.BIG_PATH] = [CUT, *[fault] * 9]
    error = project.build()
    assert error["code"] == code
    assert said in error["message"] + error["hint"]
    finished = {path.read_bytes() for path in project.folder.glob("fresh/cache/downloads/*")}
    mirror.faults.clear()
    mirror.requests.clear()
    assert project.build() == usual
    assert ranges(mirror, project.BIG_PATH) == ["bytes=100000-"]
    assert not finished & {mirror.files.get(path) for path in mirror.paths}


def test_a_sign_in_page_in_place_of_a_wheels_index(project, usual, mirror):
    mirror.faults["/pypi/tensorflow-cpu/"] = [("page", PORTAL)]
    error = project.build()
    assert (error["code"], "sign-in page" in error["hint"]) == ("bad-index", True)
    assert project.build() == usual


@pytest.mark.parametrize("path", ["/pypi/tensorflow-cpu/", f"{LIST}.zst", LIST])
def test_a_sign_in_page_spoils_no_later_lock(project, mirror, path):
    mirror.etags, mirror.faults[path] = True, [("page", PORTAL)]
    error = project.build()
    assert (error["code"], "sign-in page" in error["hint"]) == ("bad-index", True)
    assert project.build().startswith("sha256:")


def test_a_package_list_resumes_and_a_damaged_one_is_replaced(project, mirror):
    mirror.add(conda_python("pip", "99"))
    whole = mirror.content(LIST, "")[0] + b" " * 200_000
    mirror.etags, mirror.files[LIST], mirror.faults[LIST] = True, whole, [("cut", 131_072)]
    locked = project("lock", "mine.yaml")
    assert ranges(mirror, LIST) == [None, "bytes=131072-"]
    for folder in ("debian", "repodata", "conda-python", "conda-solved"):
        for path in project.folder.glob(f"home/cache/{folder}/*"):
            if path.suffix != ".conditions":
                path.write_bytes(b"damaged")
    assert project("lock", "mine.yaml") == locked


def test_a_corrupt_cache_entry_alone_is_fetched_again(project, usual, mirror):
    project("fetch", "mine.yaml")
    cached = project.folder / "fresh/cache/downloads" / project.BIG.sha256
    cached.write_bytes(project.BIG.content[::-1])
    assert project.build("--offline")["code"] == "offline"
    mirror.requests.clear()
    assert project.build() == usual
    assert Counter(mirror.paths) == {project.BIG_PATH: 1}


def test_mirrors_that_lack_files_give_way(project, usual, mirror, monkeypatch):
    with Mirror() as empty:
        for variable in ("PYPI", "CONDA", "DEBIAN"):
            name = f"STACKBUILD_{variable}_MIRROR"
            monkeypatch.setenv(name, f"{empty.env[name]} {mirror.env[name]}")
        assert project.build() == usual
    assert {path.split("/")[1] for path in empty.paths} == {"pypi", "conda", "debian"}


def test_plain_http_builds_but_locks_only_through_the_next_mirror(
    project, usual, mirror, monkeypatch
):
    monkeypatch.setattr("stackbuild.net.mirrors.is_loopback", lambda host: host == "127.0.0.1")
    names = ("STACKBUILD_PYPI_MIRROR", "STACKBUILD_CONDA_MIRROR")
    plain = {name: mirror.env[name].replace("127.0.0.1", "localhost") for name in names}
    for name in names:
        monkeypatch.setenv(name, plain[name])
    assert project.build() == usual
    assert project("lock", "mine.yaml")["error"]["code"] == "insecure-mirror"
    for name in names:
        monkeypatch.setenv(name, f"{plain[name]} {mirror.env[name]}")
    assert "error" not in project("lock", "mine.yaml")

    with Mirror() as private:
        private.add(wheel("tensorflow-cpu", "2.8.4.1"))
        first = private.env[names[0]].replace("127.0.0.1", "localhost")
        monkeypatch.setenv(names[0], f"{first} {mirror.env[names[0]]}")
        assert project("lock", "mine.yaml")["error"]["code"] == "insecure-mirror"


def test_a_mirror_without_dates_builds_but_locks_only_through_the_next(
    project, usual, mirror, monkeypatch
):
    with Mirror(upload_dates=False, json_pages=False) as undated:
        project.stock(undated)
        monkeypatch.setenv("STACKBUILD_PYPI_MIRROR", f"{undated.url}/pypi")
        assert project.build() == usual
        error = project("lock", "mine.yaml")["error"]
        assert (error["code"], "`pypi-mirror`" in error["hint"]) == ("no-upload-dates", True)
        monkeypatch.setenv("STACKBUILD_PYPI_MIRROR", f"{undated.url}/pypi {mirror.url}/pypi")
        assert "error" not in project("lock", "mine.yaml")
