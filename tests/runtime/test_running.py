"""`stackbuild run` on a real stack. Every runtime must behave in the same way."""

import os
import select
import signal
import time

import pytest

from stackbuild.model import places
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.runtime.protocol import RunRequest
from stackbuild.targets.docker.engine import session
from support.packages import wheel
from support.running import TAKING_THE_TERMINAL, only_docker, only_sandbox

pytestmark = pytest.mark.real

PIP_INSTALL = ("pip", "install", "--no-index", "--no-deps")


def test_streams_and_the_exit_code_pass_through(run):
    data = bytes(range(256)) * 4096
    result = run("sh", "-c", "cat; echo complaint >&2; exit 7", stdin=data)
    assert result.stdout.encode(errors="surrogateescape") == data
    assert (result.returncode, result.stderr) == (7, "complaint\n")


def test_arguments_stay_text(run):
    arguments = ["$HOME", "a b", "", "`id`", "--help", "x=y", "é\n"]
    assert run("printf", "%s|", *arguments).stdout == "|".join([*arguments, ""])


def test_a_missing_command_is_named_and_exits_127(run):
    result = run("pyhton")
    assert result.returncode == 127
    assert result.stderr == "stackbuild: pyhton: command not found in tf-2.8-cpu\n"


def test_files_land_in_the_current_folder_and_belong_to_the_user(run, tmp_path):
    folder = tmp_path / "thesis: draft, 2"
    folder.mkdir()
    script = "import os, pwd; print(os.getcwd(), pwd.getpwuid(os.getuid()).pw_dir); open('x', 'w')"
    assert run("python", "-c", script, cwd=folder).stdout == f"{folder} /stackbuild/home\n"
    assert (folder / "x").stat().st_uid == os.getuid()


def test_a_system_folder_does_not_hide_the_images_own(run):
    result = run("sh", "-c", f"pwd; test -x {places.SYSTEM_COMMANDS}/python", cwd="/usr")
    assert (result.returncode, result.stdout) == (0, "/stackbuild/work\n")


def test_the_hosts_python_settings_stay_out_even_in_the_home_folder(run, real_stack, tmp_path):
    user_site = tmp_path / f".local/lib/python{real_stack.lock.python}/site-packages"
    user_site.mkdir(parents=True)
    (user_site / "from_the_host.py").touch()
    leaks = dict.fromkeys(("PYTHONPATH", "LD_LIBRARY_PATH", "UNRELATED"), str(user_site))
    env = {**leaks, "HOME": str(tmp_path), "TERM": "vt100"}
    result = run("sh", "-c", "env; python -c 'import from_the_host'", env=env)
    assert "No module named 'from_the_host'" in result.stderr
    assert str(user_site) not in result.stdout
    assert "TERM=vt100" in result.stdout.splitlines()


def test_the_hosts_certificates_and_pip_mirror_are_offered(run, tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    (tmp_path / "company.pem").write_text("# the company's authority\n")
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = https://example.org/simple\n")
    env = {"PIP_CERT": str(tmp_path / "company.pem"), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    output = run("sh", "-c", 'echo "$PIP_INDEX_URL"; cat "$PIP_CERT"', env=env).stdout
    assert output.startswith("https://example.org/simple\n")
    assert "# the company's authority" in output
    assert "BEGIN CERTIFICATE" in output


def test_python_works_in_an_empty_environment(run):
    result = run("env", "-i", "/usr/local/bin/python", "-c", "import numpy, ssl; print('fine')")
    assert result.stdout == "fine\n"


def test_pip_installs_persist_outside_the_image(run, runtime, real_stack, tmp_path):
    files = {"greeter.py": "def main():\n    print('hello')\n"}
    path = wheel("greeter", files=files, entry_points=["greet = greeter:main"]).write(tmp_path)
    try:
        assert run(*PIP_INSTALL, path.name).returncode == 0
        assert run("greet").stdout == "hello\n"
        assert list(real_stack.store.stack_folder(real_stack.image.name).rglob("greeter.py"))
        bare = runtime.capture(RunRequest(("python", "-c", "import greeter")), 60)
        assert "No module named 'greeter'" in bare.stderr
    finally:
        run("pip", "uninstall", "--yes", "greeter")


@only_sandbox
def test_pip_refuses_a_breaking_numpy_until_the_constraints_are_lifted(run, tmp_path):
    path = wheel("numpy", "99.0").write(tmp_path)
    install = (*PIP_INSTALL, "--target", "here", path.name)
    refused = run(*install)
    assert refused.returncode != 0
    assert "constraint" in refused.stdout + refused.stderr
    assert run("env", "PIP_CONSTRAINT=/dev/null", *install).returncode == 0
    assert (tmp_path / "here/numpy.py").exists()


@only_sandbox
def test_the_image_cannot_be_written_or_remounted(run, real_stack):
    lock = unpack_root(real_stack.store, real_stack.image.layers) / places.LOCK[1:]
    before = lock.read_bytes()
    script = f"""import ctypes, errno
libc, MS_REMOUNT, MS_BIND = ctypes.CDLL(None, use_errno=True), 32, 4096
libc.mount(None, b"/opt", None, MS_REMOUNT | MS_BIND, None)
print(errno.errorcode[ctypes.get_errno()])
open({places.LOCK!r}, "a").write(" ")"""
    result = run("python", "-c", script)
    assert result.stdout == "EPERM\n"
    assert "Read-only file system" in result.stderr
    assert lock.read_bytes() == before


def test_the_store_is_read_only_inside_the_current_folder(run, real_stack):
    home = real_stack.settings.home
    result = run("touch", "-c", f"{home.name}/format", cwd=home.parent)
    assert "Read-only file system" in result.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_reaches_the_command_which_may_clean_up(start, name):
    script = f"""import signal, sys, time
signal.signal(signal.{name}, lambda *_: sys.exit(42))
print(flush=True)
time.sleep(60)"""
    with start("python", "-c", script) as process:
        process.stdout.readline()
        process.send_signal(signal.Signals[name])
        assert process.wait(30) == 42


def test_death_by_a_signal_is_reported_as_a_shell_does(run):
    assert run("sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM


def test_ctrl_c_in_a_terminal_interrupts_the_command_once(start):
    script = """import signal, sys, time
received = []
signal.signal(signal.SIGINT, lambda *_: received.append(1))
print(flush=True)
while not received:
    time.sleep(0.01)
time.sleep(0.5)
sys.exit(40 + len(received))"""
    keyboard, terminal = os.openpty()
    with start("python", "-c", script, stdin=terminal, wrapper=TAKING_THE_TERMINAL) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(30) == 41
    os.close(keyboard)
    os.close(terminal)


def test_a_reader_that_leaves_ends_the_command(start):
    with start("yes") as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(30) == 128 + signal.SIGPIPE


@only_sandbox
def test_the_command_does_not_outlive_a_killed_stackbuild(start):
    with start("sh", "-c", "echo; exec sleep 60") as process:
        process.stdout.readline()
        process.kill()
        assert select.select([process.stdout], [], [], 30)[0]
        assert process.stdout.read() == b""


def test_a_captured_command_that_hangs_is_killed_and_keeps_its_output(runtime):
    result = runtime.capture(RunRequest(("sh", "-c", "echo out; echo err >&2; sleep 60 & wait")), 2)
    assert (result.exit_code, result.stdout, result.stderr) == (None, "out\n", "err\n")


@only_docker
def test_no_container_is_left_even_if_stackbuild_is_killed(start, tmp_path):
    def containers():
        with session("list containers") as api:
            return api.containers(all=True, filters={"volume": str(tmp_path)})

    with start("sh", "-c", "echo; cat") as process:
        process.stdout.readline()
        assert containers()
        process.kill()
    deadline = time.monotonic() + 30
    while containers() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not containers()
