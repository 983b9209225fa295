"""A job that a command leaves running keeps its /tmp, its system and its side folders."""

import json
import os
import signal
import time
from contextlib import suppress

import pytest

from stackbuild.base.holds import is_held
from stackbuild.runtime.protocol import RunRequest
from stackbuild.store.prune import collect_garbage
from support.running import TAKING_THE_TERMINAL, derived_image, only_sandbox, runtime_or_skip

pytestmark = pytest.mark.real

JOB = """touch started
while [ ! -e go ]; do sleep 0.1; done
echo later >> /tmp/note
cat /tmp/note "$@" > draft 2>&1
mv draft done
"""
NOHUP = "echo early > /tmp/note; nohup sh job.sh >/dev/null 2>&1 &"
# Python closes the descriptors that the job would inherit.
DAEMON = """import subprocess as s
open("/tmp/note", "w").write("early\\n")
s.Popen(["sh", "job.sh"], start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL)
print("out")
raise SystemExit(3)"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def finish_job(tmp_path):
    """Writes job.sh. Returns a function that lets the job go on, and returns what it read."""
    (tmp_path / "job.sh").write_text(JOB)

    def finish():
        (tmp_path / "go").touch()
        wait_until((tmp_path / "done").exists)
        return (tmp_path / "done").read_text()

    yield finish
    (tmp_path / "go").touch()


def test_run_returns_with_its_command_and_the_job_keeps_tmp(run, finish_job, tmp_path):
    (tmp_path / "tmp").mkdir()
    result = run("python", "-c", DAEMON, env={"TMPDIR": str(tmp_path / "tmp")})
    assert (result.returncode, result.stdout) == (3, "out\n")
    assert finish_job() == "early\nlater\n"
    wait_until(lambda: not any((tmp_path / "tmp").iterdir()))


def test_a_job_outlives_a_run_with_json(run, finish_job):
    result = run("sh", "-c", f"{NOHUP} echo out", options=["--json"])
    assert json.loads(result.stdout) == {"exit_code": 0, "stdout": "out\n", "stderr": ""}
    assert finish_job() == "early\nlater\n"


def test_a_job_outlives_a_shell_in_a_terminal(start, finish_job):
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    os.write(keyboard, f"{NOHUP}\nuntil [ -e started ]; do sleep 0.1; done; exit 4\n".encode())
    assert start(wrapper=TAKING_THE_TERMINAL, **streams).wait(60) == 4
    os.close(keyboard)
    os.close(terminal)
    assert finish_job() == "early\nlater\n"


@pytest.mark.parametrize("ending", ["SIGINT", "SIGINT --json", "SIGKILL", "SIGPIPE"])
def test_a_job_outlives_a_command_that_is_cut_short(start, finish_job, tmp_path, ending):
    name, *options = ending.split()
    command = "yes; yes" if name == "SIGPIPE" else "until [ -e done ]; do sleep 0.1; done"
    with start("sh", "-c", f"{NOHUP} {command}", options=options) as process:
        wait_until((tmp_path / "started").exists)
        if name == "SIGPIPE":
            process.stdout.close()
        else:
            process.send_signal(signal.Signals[name])
        process.wait(60)
    assert finish_job() == "early\nlater\n"


def test_a_job_keeps_its_side_folders_until_it_ends(runtime, finish_job, tmp_path):
    side = runtime.mount_layer(
        runtime.store.jupyter / f"for-a-test-{os.getpid()}", lambda: None, "/side"
    )
    assert runtime.capture(RunRequest(("sh", "-c", NOHUP), tmp_path, (side,)), None).exit_code == 0
    side.hold.release()
    try:
        wait_until(lambda: is_held(side.source))
        finish_job()
        wait_until(lambda: not is_held(side.source))
    finally:
        with suppress(OSError):
            side.source.rmdir()


@only_sandbox
def test_a_job_keeps_its_system_until_it_ends(runtime, own_stack, finish_job, tmp_path):
    store, script = own_stack.store, NOHUP.replace("job.sh", "job.sh /etc/marker")
    with derived_image(own_stack, {"/etc/marker": b"still here"}) as image:
        derived = runtime_or_skip("sandbox", own_stack, image)
        assert derived.attach(RunRequest(("sh", "-c", script), tmp_path)) == 0
    del derived
    root = store.root_path(image.layers)
    assert collect_garbage(store)
    assert finish_job() == "early\nlater\nstill here"
    wait_until(lambda: collect_garbage(store) and not root.exists())
