"""Runs a command in a container, and keeps the container up for the command's background jobs.

It runs on the stack's Python, 3.6 or later. Its arguments are a marker in hexadecimal and the
command. With no jobs left, it exits with the command's code. Otherwise it writes the marker and
that code to stderr, and on SIGURG to stdout too, which tells stackbuild where the output ends.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
# Helpers such as multiprocessing's resource tracker end just after the command, and are not jobs.
GRACE_SECONDS = 0.5
# A terminal sends these to the command's children too.
GROUP_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
AWAITED = (
    *GROUP_SIGNALS,
    *(signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGCHLD, signal.SIGPIPE, signal.SIGURG),
)


def main(marker: str, *command: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, (*AWAITED, signal.SIGTTOU))
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    child = os.fork()
    if not child:
        exec_command(*command)
    code = wait_for_command(child)
    deadline = time.monotonic() + GRACE_SECONDS
    while has_children() and time.monotonic() < deadline:
        signal.sigtimedwait([signal.SIGCHLD], 0.1)
    if has_children():
        wait_for_jobs(bytes.fromhex(marker) + b"%03d" % code)
    return code


def exec_command(*command: str) -> None:
    """Replaces this process with the command, in a group of its own that has the terminal."""
    os.setpgid(0, 0)
    if os.isatty(0):
        os.tcsetpgrp(0, os.getpid())
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python has changed these.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Not os.environ, to which Python may have added a locale.
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0") if entry]
    os.execve(command[0], command, {name: value for name, _, value in entries})


def wait_for_command(child: int) -> int:
    """Forwards signals until the command ends, and returns its exit code."""
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        number = signal.SIGCHLD if ended else signal.sigwait(AWAITED)
        if number == signal.SIGPIPE:
            kill_writers()
            send(child, signal.SIGKILL)
        elif number != signal.SIGCHLD:
            is_leader = os.getpgid(child) == child
            send(-child if is_leader and number in GROUP_SIGNALS else child, number)


def wait_for_jobs(ending: bytes) -> None:
    os.write(2, ending)
    while has_children():
        number = signal.sigwait(AWAITED)
        if number == signal.SIGURG:
            os.write(1, ending)
        elif number == signal.SIGPIPE:
            kill_writers()
        elif number == signal.SIGTERM:  # From `docker stop`.
            send(-1, number)


def kill_writers() -> None:
    """Kills what writes to stdout. Its reader has left, and the engine would never tell them."""
    for pid in set(filter(str.isdigit, os.listdir("/proc"))) - {"1", str(os.getpid())}:
        with suppress(OSError):
            if os.path.samestat(os.fstat(1), os.stat(f"/proc/{pid}/fd/1")):
                send(int(pid), signal.SIGKILL)


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
