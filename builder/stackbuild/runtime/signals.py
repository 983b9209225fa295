"""Forwards the signals that reach stackbuild to the command that it runs."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Schedulers such as Slurm send SIGUSR1 to ask for a checkpoint.
SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def passable_signals() -> list[signal.Signals]:
    """Lists the signals to forward, leaving out ignored ones such as SIGHUP under nohup."""
    known = (signal.Signals[name] for name in SIGNAL_NAMES if hasattr(signal, name))
    return [number for number in known if signal.getsignal(number) != signal.SIG_IGN]


def shell_exit_code(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


@contextmanager
def passing_signals(send: Callable[[signal.Signals], None]) -> Iterator[None]:
    previous = {
        number: signal.signal(number, lambda received, _: send(signal.Signals(received)))
        for number in passable_signals()
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
