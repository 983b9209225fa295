"""Starts bubblewrap, and keeps a run's folders until its last background job has ended.

This is a script for the host's Python, and it imports little because every run waits for it. It
adopts the command's orphans, so it sees them end whatever descriptors or session they leave.

Its arguments are stackbuild's process id, a pipe, the descriptors of the holds, the folder to
delete at the end, `setsid` to give bubblewrap its own session, and bubblewrap's command line.
It writes three lines to the pipe: bubblewrap's process id, its return code, and 1 if jobs remain.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(parent: str, pipe: str, holds: str, tmp: str, session: str, *command: str) -> None:
    report, keep_open = int(pipe), {int(pipe), *map(int, holds.split())}
    for descriptor in keep_open:
        os.set_inheritable(descriptor, False)
    # The kernel sends SIGALRM when stackbuild dies.
    awaited = {signal.SIGCHLD, signal.SIGALRM}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, exit codes would be lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGALRM))
    if not (bwrap := os.fork()):
        if session == "setsid":
            os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.execve(command[0], command, {})
    _detach(keep_open)
    _write(report, bwrap)

    status = None
    while status is None:
        if os.getppid() != int(parent):
            os.kill(bwrap, signal.SIGKILL)  # The command dies with it, and background jobs go on.
        ended, result = os.waitpid(-1, os.WNOHANG)
        if ended == bwrap:
            status = result
        elif not ended:
            signal.sigwait(awaited)
    _write(report, os.waitstatus_to_exitcode(status))
    has_jobs = _reap(os.WNOHANG)
    _write(report, int(has_jobs))
    if has_jobs or os.getppid() != int(parent):  # Otherwise stackbuild deletes the folder.
        _reap(0)
        import shutil

        shutil.rmtree(tmp, ignore_errors=True)  # `prune` deletes what is left.
    os._exit(0)


def _detach(keep_open: set[int]) -> None:
    """Releases the terminal, the user's folder and any pipe whose reader waits for it to close."""
    os.setsid()
    os.chdir("/")
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - keep_open:  # noqa: PTH208
        os.closerange(descriptor, descriptor + 1)  # The listing's own is closed already.


def _write(pipe: int, number: int) -> None:
    try:
        os.write(pipe, b"%d\n" % number)
    except BrokenPipeError:  # stackbuild was killed.
        return


def _reap(options: int) -> bool:
    """Collects children as they end, and returns whether any still runs."""
    try:
        while os.waitpid(-1, options)[0]:
            pass
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    main(*sys.argv[1:])
