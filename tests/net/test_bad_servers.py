"""Servers that send malformed headers, refuse to resume, or trickle."""

import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import load_settings
from stackbuild.build.assemble import Assembler
from stackbuild.model.lock_json import read_lock
from stackbuild.net import client
from stackbuild.net.client import Client
from stackbuild.net.downloads import Downloads
from stackbuild.net.errors import FetchError
from stackbuild.store.store import Store

OK = b"HTTP/1.1 200 OK\r\n"
LIST = "/conda/linux-64/repodata.json"


@contextmanager
def answering(at_once, slowly=b"", step=1):
    """Gives every request the same answer, its second part at `step` bytes every 20 ms."""
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())
            while self.rfile.readline().strip():
                pass
            with suppress(OSError):
                self.wfile.write(at_once)
                for start in range(0, len(slowly), step):
                    time.sleep(0.02)
                    self.wfile.write(slowly[start : start + step])

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "location",
    ["http://[", "http://127.0.0.1:99999/", "http://127.0.0.1:x/", "/\xff\xfe", "a:b"],
)
def test_a_malformed_redirect_is_explained_or_passed_over(
    project, usual, mirror, monkeypatch, location
):
    mirror.faults[project.BIG_PATH] = [("redirect", location)] * 2
    assert "redirects to a malformed address" in project.build()["message"]
    monkeypatch.setenv("STACKBUILD_CONDA_MIRROR", f"{mirror.url}/conda {mirror.url}/conda/.")
    assert project.build() == usual


@pytest.mark.parametrize(
    "path", ["/pypi/tensorflow-cpu/", LIST, "/debian/dists/bookworm/InRelease"]
)
def test_a_malformed_redirect_is_explained_while_locking(project, mirror, path):
    mirror.faults[path] = [("redirect", "http://[")] * 20
    assert "redirects to a malformed address" in project.build()["message"]


@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.1 503 Busy\r\nRetry-After: " + b"9" * 5000,
        b"HTTP/1.1 503 Busy\r\nRetry-After: Mon, 1 Jan 99999999999 00:00:00 GMT",
        b"HTTP/1.1 302 Found\r\nLocation: /again",
        b"HTTP/1.1 302 Found",
        b"HTTP/1.1 206 Partial\r\nContent-Range: bytes 9-1/0",
        b"HTTP/1.1 304 Not Modified",
        OK + b"Content-Length: " + b"9" * 5000,
        OK + b"Content-Length: 1, 2",
        OK + b"Content-Type: text/html; charset=\xff",
        OK + b"Content-Type: text/html; charset=rot13",
        OK + b"Content-Type: ;;",
        OK + b"Content-Encoding: gzip",
        OK + b"Transfer-Encoding: chunked",
        b"SSH-2.0",
    ],
    ids=lambda head: head[9:60].decode("latin-1").replace("\r\n", " "),
)
def test_a_malformed_header_ends_in_an_error(project, usual, monkeypatch, head):
    with answering(head + b"\r\n\r\nbody") as (url, _):
        for kind in ("PYPI", "CONDA", "DEBIAN"):
            with monkeypatch.context() as patch:
                patch.setenv(f"STACKBUILD_{kind}_MIRROR", url)
                project.move_to(kind)
                assert project.build()["hint"]
                assert project("lock", "mine.yaml", "--upgrade")["error"]["hint"]


def test_a_download_that_may_not_resume_starts_again(project, usual, mirror):
    mirror.faults[project.BIG_PATH] = [("cut", 100_000), ("status", 416)]
    assert project.build() == usual


def test_a_package_list_that_may_not_resume_starts_again(project, mirror):
    mirror.etags, mirror.files[LIST] = True, mirror.content(LIST, "")[0] + b" " * 200_000
    mirror.faults[LIST] = [("cut", 131_072), ("status", 416)]
    assert "error" not in project("lock", "mine.yaml")
    assert not mirror.faults[LIST]


class Notes(Reporter):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


@pytest.mark.parametrize(
    "start",
    [
        OK + b"X-Padding: ",
        OK + b"\r\n",
        OK + b"Transfer-Encoding: chunked\r\n\r\nffff\r\n",
        b"HTTP/1.1 302 Found\r\nLocation: /again\r\n\r\n",
    ],
    ids=["headers", "body", "chunk", "redirect"],
)
def test_a_trickle_is_reported_and_its_server_given_up(home, settings, monkeypatch, start):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 1)
    http = Client(settings, heard := Notes())
    with answering(start, b"a" * 500) as (url, asked):
        for path in ("/first", "/second"):
            with pytest.raises(FetchError, match=r"127\.0\.0\.1 has sent only \d+ bytes in"):
                http.fetch(url + path)
    assert len(asked) == 1
    assert "has sent only" in heard.notes[0]


def test_a_trickling_mirror_is_passed_over(project, usual, mirror, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 1)
    with answering(OK + b"\r\n", b"a" * 500) as (url, _):
        monkeypatch.setenv("STACKBUILD_DEBIAN_MIRROR", f"{url} {mirror.url}/debian")
        assert project.build() == usual
    assert "has sent only" in project.said


def test_a_slow_link_may_take_longer_than_the_timeout(home, settings, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 1)
    with answering(OK + b"\r\n", bytes(100_000), step=1000) as (url, asked):
        assert Client(settings).fetch(url) == bytes(100_000)
    assert len(asked) == 1


def test_a_failed_download_cancels_no_later_work(project, usual, mirror):
    settings = load_settings()  # The empty store. `usual` may have filled the first one.
    lock, reporter = read_lock(project.folder / "mine.lock.json"), Reporter()
    assembler = Assembler(Store(settings), Downloads(settings, mirror.mirrors, reporter), reporter)
    mirror.faults[project.BIG_PATH] = [("status", 404)]
    with pytest.raises(FetchError, match="HTTP 404"):
        assembler.image(lock)
    assert assembler.image(lock).name == "mine"
