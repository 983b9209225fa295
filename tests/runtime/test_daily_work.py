"""Folders, variables, shared memory and the terminal, on a real stack."""

import os
import re
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

from stackbuild.runtime.protocol import RunRequest
from stackbuild.store.prune import collect_garbage
from support.running import (
    TAKING_THE_TERMINAL,
    derived_image,
    only_docker,
    only_sandbox,
    runtime_or_skip,
)
from support.tools import needs

termios = pytest.importorskip("termios")
pytestmark = pytest.mark.real
EXAMPLES = Path(__file__).parents[2] / "examples"


@only_sandbox
def test_the_keras_example_learns_and_leaves_its_checkpoint(run, tmp_path):
    result = run("python", "/examples/keras_cnn.py", options=["-v", f"{EXAMPLES}:/examples:ro"])
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split()[-1]) > 0.9
    assert (tmp_path / "keras_cnn.weights.h5").stat().st_uid == os.getuid()


def test_more_folders_and_variables_are_shared_on_request(run, tmp_path):
    for name in ("work", "my data", "results"):
        (tmp_path / name).mkdir()
    (tmp_path / "my data/table.csv").write_text("1,2\n")
    options = ["-v", "../my data:/opt/data:ro", "-v", "../results", "-e", "A=b=c d", "-e", "TOKEN"]
    script = 'cp /opt/data/* ../results; echo "$A $TOKEN"; touch /opt/data/new'
    result = run("sh", "-c", script, options=options, cwd=tmp_path / "work", env={"TOKEN": "t"})
    assert result.stdout == "b=c d t\n"
    assert "Read-only file system" in result.stderr
    assert (tmp_path / "results/table.csv").read_text() == "1,2\n"


def test_processes_share_more_memory_than_dockers_default(run):
    script = """import multiprocessing
from multiprocessing.shared_memory import SharedMemory
block = SharedMemory(create=True, size=100 << 20)
def fill():
    block.buf[:] = b"x" * block.size
worker = multiprocessing.Process(target=fill)
worker.start(), worker.join()
print(worker.exitcode, bytes(block.buf[-1:]))
block.unlink()"""
    assert run("python", "-c", script).stdout == "0 b'x'\n"


@only_sandbox
def test_tmp_is_a_folder_of_the_hosts_that_goes_with_the_command(start, tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    with start("sh", "-c", "touch /tmp/big; echo; cat", env=env) as process:
        process.stdout.readline()
        assert list(tmp_path.glob("*/big"))
    assert not list(tmp_path.iterdir())


def test_options_end_where_the_command_starts(cli, real_stack):
    command = ("printf", "%s|", "-v", "--json", "--", "-e")
    result = cli("run", "-e", "A=1", "tf-2.8-cpu", "-eB=2", *command, home=real_stack.settings.home)
    assert result.stdout == "-v|--json|--|-e|"


def test_a_running_stack_keeps_its_root_and_lets_the_rest_be_freed(own_stack):
    store = own_stack.store
    with derived_image(own_stack, {"/etc/marker": b"still here"}) as image:
        running = runtime_or_skip("sandbox", own_stack, image)
    assert collect_garbage(store)
    assert not store.blob_path(image.layers[-1].digest).exists()
    assert running.capture(RunRequest(("cat", "/etc/marker")), 60).stdout == "still here"
    del running
    assert collect_garbage(store)
    assert not (store.root_path(image.layers)).exists()


@only_docker
@needs("unshare", "setpriv")
def test_forbidden_user_namespaces_lead_to_docker_and_the_remedy(runtime, real_stack, tmp_path):
    # The limit belongs to the new namespace, so the machine's own stays as it is.
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && setpriv --bounding-set -all "$@"'
    restricted = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh"]
    if subprocess.run([*restricted, "true"]).returncode != 0:
        pytest.skip("cannot make a user namespace to forbid them in")
    result = subprocess.run(
        [*restricted, sys.executable, "-m", "stackbuild", "run", "tf-2.8-cpu", "ls", "/.dockerenv"],
        env={**os.environ, "STACKBUILD_HOME": str(real_stack.settings.home)},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
    )
    assert result.stdout == "/.dockerenv\n"
    assert "sudo sysctl -w " in result.stderr


class Window:
    """A terminal, as the person in front of it uses it."""

    def __init__(self):
        self.keyboard, self.terminal = os.openpty()
        self.streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.terminal)
        self._unread = ""

    def resize(self, rows, columns):
        subprocess.run(["stty", "rows", str(rows), "cols", str(columns)], stdin=self.terminal)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, pattern):
        deadline = time.monotonic() + 30
        while not (found := re.search(pattern, self._unread)):
            left = max(0, deadline - time.monotonic())
            assert select.select([self.keyboard], [], [], left)[0], self._unread
            self._unread += os.read(self.keyboard, 4096).decode(errors="replace")
        self._unread = self._unread[found.end() :]


@pytest.fixture
def window():
    window = Window()
    window.resize(31, 113)
    yield window
    os.close(window.keyboard)
    os.close(window.terminal)


def test_the_shell_has_a_terminal_with_a_size_and_job_control(start, window):
    prompt, before = r"\(tf-2\.8-cpu\)\S+@", termios.tcgetattr(window.terminal)
    shell = start(wrapper=TAKING_THE_TERMINAL, **window.streams)
    window.expect(prompt)
    window.type("stty size; tty\r")
    window.expect(r"31 113\s+/dev/")
    window.resize(40, 90)
    window.type("until stty size | grep '40 9.'; do sleep 0.1; done\r")
    window.expect("40 90")
    window.expect(prompt)
    window.type("\x10")  # Ctrl-P, which Docker would hold back.
    window.expect("until stty")
    # Python's own handler misses a Ctrl-C that comes just before `input` starts to read.
    dying = "import signal; signal.signal(2, signal.SIG_DFL)"
    window.type(f"\x15python -c '{dying}; print(6 * 7 * 101); print(input().upper()); input()'\r")
    window.expect("4242")
    window.type("\x1a")
    window.expect("Stopped")
    window.expect(prompt)
    window.type("fg\r")
    window.expect("python -c")
    window.type("resumed\r")
    window.expect("RESUMED")
    window.type("\x03")
    window.expect(prompt)
    window.type("exit 5\r")
    assert shell.wait(60) == 5
    assert termios.tcgetattr(window.terminal) == before


@only_docker
def test_ctrl_z_cannot_strand_a_command_that_no_shell_could_resume(start, window):
    script = "import os; print(*os.get_terminal_size()); print(ascii(input()))"
    process = start("python", "-c", script, wrapper=TAKING_THE_TERMINAL, **window.streams)
    window.expect("113 31")
    window.type("\x1ago\r")
    window.expect("go'")
    assert process.wait(60) == 0
