"""Runs a command in a distro as its user, with mounts that no other process sees.

It starts as root, on the stack's Python (3.6 or later). Its arguments are the command. The plan
comes as JSON in a variable, since a command line would show passwords to every process.
"""

import ctypes
import json
import os
import pwd
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from typing import Any, Dict, Iterator

Plan = Dict[str, Any]

CLONE_NEWNS, PR_SET_PDEATHSIG = 0x20000, 1
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
CANNOT_START = 125

libc = ctypes.CDLL(None, use_errno=True)


def main() -> int:
    plan = json.loads(os.environ.pop("STACKBUILD_PLAN"))
    user = pwd.getpwuid(plan["uid"])
    try:
        link_home(plan["home_link"], user)
        mount_volumes(plan["volumes"], user)
        if plan["binds"] or plan["hidden"]:
            mount_privately(plan, user)
        os.chdir(plan["workdir"])
    except OSError as error:
        sys.stderr.write(f"stackbuild: cannot share {error.filename}: {error.strerror}\n")
        return CANNOT_START
    return supervise(plan, user)


def link_home(link: str, user: pwd.struct_passwd) -> None:
    """Points the home path that every runtime uses at the user's real home."""
    if os.path.realpath(link) != os.path.realpath(user.pw_dir):
        os.makedirs(os.path.dirname(link), exist_ok=True)
        temporary = f"{link}.{os.getpid()}"
        os.symlink(user.pw_dir, temporary)
        os.replace(temporary, link)


def mount_volumes(volumes: Dict[str, str], user: pwd.struct_passwd) -> None:
    """Mounts drives and shares. WSL mounts only fixed drives, and only when the distro starts."""
    for point, volume in volumes.items():
        os.makedirs(point, exist_ok=True)
        if not (os.path.ismount(point) or os.listdir(point)):
            owner = f"uid={user.pw_uid},gid={user.pw_gid}"
            command = ["/sbin/mount.drvfs", volume, point, "-o", owner]
            if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=2):
                raise OSError(0, "WSL cannot mount it. Copy the files to a fixed drive.", volume)


def mount_privately(plan: Plan, user: pwd.struct_passwd) -> None:
    check_result(libc.unshare(CLONE_NEWNS), "folders")
    mount("", "/", MS_REC | MS_SLAVE)
    # The sources are opened first, as one mount may hide another's source.
    sources = [f"/proc/self/fd/{os.open(source, os.O_PATH)}" for source, _, _ in plan["binds"]]
    for source, (_, target, writable) in zip(sources, plan["binds"]):
        try:
            with acting_as(user):  # Files made in the user's folders must belong to the user.
                make_mount_point(source, target)
        except PermissionError:
            make_mount_point(source, target)
        mount(source, target, MS_BIND | MS_REC)
        if not writable:
            kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
            mount("", target, MS_BIND | MS_REMOUNT | MS_RDONLY | kept)
    for folder in filter(os.path.isdir, plan["hidden"]):
        mount("tmpfs", folder, MS_RDONLY, b"tmpfs")


def make_mount_point(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
        else:
            os.close(os.open(target, os.O_CREAT, 0o644))


def mount(source: str, target: str, flags: int, kind: bytes = b"") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    check_result(libc.mount(*paths, kind, ctypes.c_ulong(flags), None), target)


def check_result(result: int, subject: str) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)


@contextmanager
def acting_as(user: pwd.struct_passwd) -> Iterator[None]:
    os.setegid(user.pw_gid)
    os.seteuid(user.pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def supervise(plan: Plan, user: pwd.struct_passwd) -> int:
    """Runs the command as a child, forwards signals to it, and returns a shell's exit code.

    It cannot simply exec, since WSL reports a death by signal N as the exit code N.
    """
    forwarded = {signal.Signals[name] for name in plan["signals"]}
    signal.pthread_sigmask(signal.SIG_BLOCK, {*forwarded, signal.SIGCHLD})

    def become_user() -> None:
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    env = dict(os.environ, USER=user.pw_name, LOGNAME=user.pw_name)
    # WSL's own PATH leads to nvidia-smi, and to Windows programs such as `code`.
    env.update(plan["env"], PATH=":".join([*plan["path"], os.environ["PATH"]]))
    env.update(plan["request_env"])
    captured = plan["pid_file"] is None
    child = subprocess.Popen(
        sys.argv[1:],
        env=env,
        stdin=subprocess.DEVNULL if captured else None,
        start_new_session=captured,
        preexec_fn=become_user,
    )
    with kill_on_eof(child.pid, plan["keep_jobs"]) if captured else write_pid(plan["pid_file"]):
        while child.poll() is None:
            got = signal.sigwaitinfo({*forwarded, signal.SIGCHLD})
            # The terminal itself sends Ctrl-C and Ctrl-\ to the command, so those are not repeated.
            typed = got.si_signo in (signal.SIGINT, signal.SIGQUIT) and got.si_code > 0
            if got.si_signo != signal.SIGCHLD and not typed:
                child.send_signal(got.si_signo)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


@contextmanager
def kill_on_eof(group: int, keep_jobs: bool) -> Iterator[None]:
    """Kills a process group when stdin closes, which is the only sign that wsl.exe was killed."""

    def kill() -> None:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    def watch() -> None:
        os.read(0, 1)
        kill()

    threading.Thread(target=watch, daemon=True).start()
    yield
    if not keep_jobs:
        kill()


@contextmanager
def write_pid(pid_file: str) -> Iterator[None]:
    with open(pid_file, "x") as file:
        file.write(str(os.getpid()))
    yield
    os.unlink(pid_file)


if __name__ == "__main__":
    sys.exit(main())
