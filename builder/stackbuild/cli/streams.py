"""Prepares the process's standard streams and text encoding, whatever state they start in."""

import io
import os
import sys


def restart_if_ascii() -> None:
    """Restarts Python in its UTF-8 mode if the locale allows only ASCII.

    Otherwise no file name, variable or argument from a recipe could hold another letter.
    """
    if sys.getfilesystemencoding() == "ascii" and not sys.flags.utf8_mode:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def prepare_streams() -> None:
    # The null device takes each closed descriptor, in order. Otherwise the next file that is
    # opened would get it, and a stack's command would read or overwrite that file.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            null = open(os.devnull, mode, errors="backslashreplace")  # noqa: PTH123, SIM115
            os.set_inheritable(null.fileno(), True)
            setattr(sys, name, null)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe on Windows has a code page, which may lack a letter of a path.
        sys.stdout.reconfigure(errors="backslashreplace")
