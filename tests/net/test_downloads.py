import os
import random
import subprocess
import sys
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
import requests

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.base.workers import CancelScope
from stackbuild.net import client
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import Mirrors
from support.mirror import Mirror, dead_address
from support.packages import conda, deb, wheel

BIG = conda("big", files={"noise": random.Random(1).randbytes(300_000)})
PATH = f"/conda/{BIG.path}"


class Bars(Reporter):
    def __init__(self, interrupt_at=None):
        self.done = 0
        self.interrupt_at = interrupt_at

    @contextmanager
    def task(self, label, total_bytes):
        yield self.advance

    def advance(self, byte_count):
        self.done += byte_count
        if self.interrupt_at and self.done >= self.interrupt_at:
            raise KeyboardInterrupt


@pytest.fixture
def downloads(mirror, settings):
    mirror.add(BIG)
    return lambda reporter=None, env=None, **options: Downloads(
        settings, Mirrors(mirror.env | (env or {})), reporter or Reporter(), **options
    )


def ranges(mirror):
    return [request.headers.get("Range") for request in mirror.requests]


@pytest.mark.parametrize("json_pages", [True, False])
@pytest.mark.parametrize(
    ("package", "source"),
    [
        (deb("g++", "1:2.0~rc1"), "debian"),
        (deb("ssl"), "debian-security"),
        (conda("x264", "1!164"), "conda"),
        (wheel("Zope.Interface"), "pypi"),
        (wheel("torch", "1.9.1+cu111"), "index"),
    ],
)
def test_each_source_is_fetched_once(mirror, downloads, package, source, json_pages):
    mirror.json_pages = json_pages
    mirror.add(wheel(package.name, "0.1"), source="index" if source == "index" else "pypi")
    (file,) = mirror.add(package, source=source)
    assert not downloads().has(file)
    path = downloads(index=f"{mirror.index}/").get(file)
    assert (path.name, path.read_bytes()) == (file.sha256, package.content)
    mirror.requests.clear()
    assert downloads().has(file)
    assert downloads().get(file) == path
    assert mirror.requests == []


@pytest.mark.parametrize(
    "served",
    [None, b"<html>Sign in</html>", BIG.content[::-1], BIG.content + b"more"],
    ids=["missing", "short", "wrong", "long"],
)
def test_a_bad_mirror_gives_way_to_the_next(mirror, downloads, served):
    with Mirror() as bad:
        if served:
            bad.files[PATH] = served
        alone = downloads(env={"STACKBUILD_CONDA_MIRROR": f"{bad.url}/conda"})
        with pytest.raises(StackbuildError, match=BIG.filename) as failure:
            alone.get(BIG.locked())
        assert failure.value.code == ("hash-mismatch" if served else "not-found")
        assert not alone.has(BIG.locked())
        both = downloads(env={"STACKBUILD_CONDA_MIRROR": f"{bad.url}/conda {mirror.url}/conda"})
        assert both.get(BIG.locked()).read_bytes() == BIG.content


def test_a_file_that_debian_dropped_comes_from_the_snapshot(mirror, downloads):
    old = deb("old")
    mirror.files[f"/snapshot/debian/20200712T101637Z/{old.path}"] = old.content
    path = downloads(debian_snapshot="20200712T101637Z").get(old.locked())
    assert path.read_bytes() == old.content
    assert mirror.paths[0] == f"/debian/{old.path}"


def test_a_transfer_resumes_for_as_long_as_it_gets_further(mirror, downloads):
    mirror.faults[PATH] = [("cut", 1000)] * 6
    bars = Bars()
    assert downloads(bars).get(BIG.locked()).read_bytes() == BIG.content
    assert ranges(mirror) == [None, *(f"bytes={n}000-" for n in range(1, 7))]
    assert bars.done == len(BIG.content)


def test_a_server_without_ranges_starts_over(mirror, downloads):
    mirror.ranges, mirror.faults[PATH] = False, [("cut", 100_000)]
    bars = Bars()
    assert downloads(bars).get(BIG.locked()).read_bytes() == BIG.content
    assert bars.done == len(BIG.content)


def test_a_transfer_that_gets_no_further_is_given_up(mirror, downloads):
    mirror.ranges, mirror.faults[PATH] = False, [("cut", 1000)] * 99
    with pytest.raises(StackbuildError, match="broke off"):
        downloads().get(BIG.locked())
    assert len(mirror.requests) == 4


@pytest.mark.parametrize("first_served", [BIG.content, BIG.content[::-1]], ids=["good", "bad"])
def test_the_next_run_carries_on_after_ctrl_c(mirror, downloads, first_served):
    mirror.files[PATH] = first_served
    bars = Bars(interrupt_at=100_000)
    with pytest.raises(KeyboardInterrupt):
        downloads(bars).get(BIG.locked())
    assert not downloads().has(BIG.locked())
    mirror.files[PATH] = BIG.content
    assert downloads().get(BIG.locked()).read_bytes() == BIG.content
    assert ranges(mirror)[1] == f"bytes={bars.done}-"


@pytest.mark.skipif(os.name == "nt", reason="Windows may leave a waiting read to its timeout")
def test_an_interruption_reaches_a_stalled_transfer(mirror, downloads, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 90)
    mirror.faults[PATH] = [("stall", 10)]
    scope = CancelScope()
    with ThreadPoolExecutor(1, initializer=scope.adopt_thread) as pool:
        job = pool.submit(downloads().get, BIG.locked())
        while not mirror.requests:
            time.sleep(0.01)
        scope.cancel()
        assert isinstance(job.exception(timeout=60), CancelledError)


def test_a_damaged_cache_entry_is_fetched_again(downloads):
    downloads().get(BIG.locked()).write_bytes(BIG.content[::-1])
    assert downloads().get(BIG.locked()).read_bytes() == BIG.content


def test_threads_and_processes_share_one_download(mirror, downloads, settings):
    script = f"""
from pathlib import Path
from stackbuild.model.lock import LockedFile
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
cache = Path({str(settings.cache)!r})
print(flush=True)
input()
Downloads(Settings(cache, cache), load_mirrors(), Reporter()).get({BIG.locked()!r})
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | mirror.env, **pipes
    ) as p:
        p.stdout.readline()
        with ThreadPoolExecutor(6) as pool:
            results = pool.map(downloads().get, [BIG.locked()] * 6)
            p.communicate(b"\n")
            assert {path.read_bytes() for path in results} == {BIG.content}
    assert (p.returncode, mirror.paths) == (0, [PATH])


def test_a_dead_network_is_found_out_once_for_all_files(downloads, monkeypatch):
    sent, send = [], requests.Session.send
    monkeypatch.setattr(requests.Session, "send", lambda *a, **k: sent.append(1) or send(*a, **k))
    files = [replace(BIG.locked(), sha256=f"{n:064x}") for n in range(150)]
    with dead_address() as url, ThreadPoolExecutor(8) as pool:
        get = downloads(env={"STACKBUILD_CONDA_MIRROR": url}).get
        errors = [job.exception() for job in [pool.submit(get, file) for file in files]]
    assert all(e.code == "network" and f"Cannot reach {url}" in e.message for e in errors)
    assert len(sent) <= 2 * 8


def test_offline_serves_the_cache_and_names_what_it_lacks(mirror, downloads, settings):
    offline = Downloads(replace(settings, offline=True), mirror.mirrors, Reporter())
    with pytest.raises(StackbuildError, match=f"{BIG.filename} is not in the download cache"):
        offline.get(BIG.locked())
    assert downloads().get(BIG.locked()) == offline.get(BIG.locked())


def test_a_local_wheel_must_be_there_and_unchanged(downloads, tmp_path):
    mine = wheel("mine")
    get = downloads(wheels_folder=tmp_path).get
    with pytest.raises(InputError, match="is missing"):
        get(mine.locked("local"))
    mine.write(tmp_path).write_bytes(mine.content[::-1])
    with pytest.raises(InputError, match="has changed"):
        get(mine.locked("local"))
    mine.write(tmp_path)
    assert get(mine.locked("local")).read_bytes() == mine.content


def test_an_index_file_never_comes_from_pypi(mirror, downloads):
    mirror.add(wheel("torch"))
    with pytest.raises(InputError, match="extra wheel index"):
        downloads().get(wheel("torch").locked("index"))
    with pytest.raises(StackbuildError, match="HTTP 404"):
        downloads(index=mirror.index).get(wheel("torch").locked("index"))


def test_an_unwritable_cache_is_a_clear_error(downloads, settings):
    settings.cache.write_text("a file in the way")
    with pytest.raises(StackbuildError, match="Cannot save"):
        downloads().get(BIG.locked())


def test_a_queued_download_asks_for_nothing_after_an_interruption(mirror, tmp_path):
    (file,) = mirror.add(wheel("six"))
    scope = CancelScope()
    scope.cancel()
    downloads = Downloads(Settings(tmp_path, tmp_path), mirror.mirrors, Reporter())
    with ThreadPoolExecutor(1, initializer=scope.adopt_thread) as pool:
        assert isinstance(pool.submit(downloads.get, file).exception(), CancelledError)
    assert mirror.paths == []
