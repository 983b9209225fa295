"""Passes this process's terminal and signals on to the command that it runs."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SIZE_POLL_SECONDS = 0.2
# Schedulers such as Slurm send SIGUSR1 to ask for a checkpoint.
SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def in_foreground() -> bool:
    """Returns whether this process receives a terminal's input and keyboard signals."""
    if sys.platform == "win32":
        return os.isatty(0)
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def is_interactive() -> bool:
    """Returns whether no stream is redirected, as a terminal would merge and rewrite them."""
    return all(map(os.isatty, (0, 1, 2))) and in_foreground()


@contextmanager
def following_size(resize: Callable[[os.terminal_size], None]) -> Iterator[None]:
    """Calls `resize` when the terminal's size changes. It polls, as Windows has no SIGWINCH."""
    done = threading.Event()

    def follow() -> None:
        known = None
        with suppress(OSError):
            while not done.wait(_SIZE_POLL_SECONDS):
                if (size := os.get_terminal_size(1)) != known:
                    resize(known := size)

    threading.Thread(target=follow, daemon=True).start()
    try:
        yield
    finally:
        done.set()


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _PROCESSED_LINE_ECHO, _VIRTUAL_INPUT = 0x7, 0x200
    _VIRTUAL_OUTPUT_NO_AUTO_RETURN, _UTF_8 = 0xC, 65001

    @contextmanager
    def raw_mode() -> Iterator[None]:
        kernel = ctypes.windll.kernel32
        keys, screen = (wintypes.HANDLE(msvcrt.get_osfhandle(number)) for number in (0, 1))
        keys_mode, screen_mode = wintypes.DWORD(), wintypes.DWORD()
        kernel.GetConsoleMode(keys, ctypes.byref(keys_mode))
        kernel.GetConsoleMode(screen, ctypes.byref(screen_mode))
        keys_page, screen_page = kernel.GetConsoleCP(), kernel.GetConsoleOutputCP()
        kernel.SetConsoleMode(keys, keys_mode.value & ~_PROCESSED_LINE_ECHO | _VIRTUAL_INPUT)
        kernel.SetConsoleMode(screen, screen_mode.value | _VIRTUAL_OUTPUT_NO_AUTO_RETURN)
        kernel.SetConsoleCP(_UTF_8)
        kernel.SetConsoleOutputCP(_UTF_8)
        try:
            yield
        finally:
            kernel.SetConsoleMode(keys, keys_mode)
            kernel.SetConsoleMode(screen, screen_mode)
            kernel.SetConsoleCP(keys_page)
            kernel.SetConsoleOutputCP(screen_page)

else:
    import termios
    import tty

    @contextmanager
    def raw_mode() -> Iterator[None]:
        before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSADRAIN)  # The default would drop what was typed ahead.
        try:
            yield
        finally:
            with suppress(termios.error):  # The window may have been closed.
                termios.tcsetattr(0, termios.TCSADRAIN, before)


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
