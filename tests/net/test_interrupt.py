"""Ctrl-C ends a command whose worker threads wait for a silent server."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")

# No timeout comes to the rescue, so a command that missed the signal would never end.
PATIENT = """
import sys
from stackbuild.cli import main
from stackbuild.net import client
client.CONNECT_SECONDS = client.SILENCE_SECONDS = 3600
sys.exit(main())
"""
HUNG_SECONDS = 60


@contextmanager
def interrupted_afterwards(*args, **env):
    command = [sys.executable, "-c", PATIENT, *args, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as process:
        try:
            yield process
            process.send_signal(signal.SIGINT)
            output, errors = process.communicate(timeout=HUNG_SECONDS)
        finally:
            process.kill()
    assert (process.returncode, json.loads(output)["error"]["code"]) == (130, "interrupted")
    assert "Traceback" not in errors


@pytest.mark.parametrize(("command", "scheme"), [("build", "http"), ("fetch", "https")])
def test_before_the_headers_or_in_the_handshake(usual, command, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(HUNG_SECONDS)
        address = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        with interrupted_afterwards(command, "mine.yaml", STACKBUILD_CONDA_MIRROR=address):
            connection, _ = silent.accept()
            assert connection.recv(1)
        connection.close()


@pytest.mark.parametrize(
    "command", ["fetch mine.yaml --list", "new --from requirements.txt --gpu none -o new.yaml"]
)
def test_in_the_middle_of_an_index_page(project, usual, mirror, command):
    (project.folder / "requirements.txt").write_text("tensorflow-cpu==2.8.4\nsix==1.0\n")
    pages = {"/pypi/six/", "/pypi/tensorflow-cpu/"}
    for page in pages:
        mirror.faults[page].append(("stall", 5))
    with interrupted_afterwards(*command.split()) as process:
        while pages.isdisjoint(mirror.paths):
            assert process.poll() is None
            time.sleep(0.02)
