"""Reads the output of builds and steps: how far they are, and why they failed."""

import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from stackbuild.base.files import move_into_place, scratch_path
from stackbuild.base.folders import CacheFolders
from stackbuild.base.masking import redact
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings

_POLL_SECONDS = 0.5
_LAST_LINES = 10
_LINES_AFTER_ERROR = 3
_LONGEST_LINE = 300
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NINJA_STEP = re.compile(rb"\[(\d+)/(\d+)\] ")
_COMPILER_CALL = re.compile(rb"\S*(gcc|g\+\+|cc|c\+\+) .* -c |\[ *\d+%\] Building ")
# A compiler's own errors. The tracebacks and summaries of build tools only repeat that it failed.
_COMPILER_ERROR = re.compile(
    r"\S+(:\d+:\d+:|:\d+:|\(\d+\):) (fatal |catastrophic )?error\b"
    r"|(\S+: )?(nvcc|ptxas|nvlink|cc1\w*|g?cc|[gc]\+\+):? +(fatal|error)"
    r"|ptxas .*; (error|fatal)|.*undefined reference to|\S*ld: cannot find|CMake Error|Killed$"
)


@contextmanager
def watching(log: Path, label: str, reporter: Reporter) -> Iterator[None]:
    """Shows how many files the compilers have done, for as long as the block writes to `log`."""
    ended = threading.Event()

    def watch() -> None:
        done = left = 0
        with log.open("rb") as file:
            while not ended.wait(_POLL_SECONDS):
                for line in file.readlines():
                    if step := _NINJA_STEP.match(line):
                        done, left = done + 1, int(step[2]) - int(step[1])
                    elif _COMPILER_CALL.match(line):
                        done += 1
                # A package may run ninja several times, so the total is only known in part.
                total = f" of {done + left}" if left else ""
                show(f"files done: {done}{total}" if done else "running")

    with reporter.status(label) as show:
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()


def first_compiler_error(log: Path) -> str:
    """Returns the first error with the lines that follow it, or nothing if there is none."""
    lines = _lines(log)
    first = next((line for line in lines if _COMPILER_ERROR.match(line)), None)
    return _indented([first, *islice(lines, _LINES_AFTER_ERROR)]) if first else ""


def summary(log: Path) -> str:
    """Returns the lines that best explain a failure, indented and safe to print."""
    return first_compiler_error(log) or _indented(deque(_lines(log), _LAST_LINES))


def keep(log: Path, name: str, settings: Settings) -> str:
    """Saves the log, without credentials, and returns a sentence that says where."""
    folder = CacheFolders(settings.cache).build_logs
    kept = folder / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name).strip('.-')[:80] or 'build'}.log"
    with scratch_path(folder) as copy:
        with log.open(encoding="utf-8", errors="replace") as lines:
            copy.write_bytes("".join(map(redact, lines)).encode())
        move_into_place(copy, kept, durable=False)
    return f"The full log is {kept}"


def _lines(log: Path) -> Iterator[str]:
    with log.open(encoding="utf-8", errors="replace") as file:
        yield from filter(None, (_CONTROL_CODES.sub("", line).strip() for line in file))


def _indented(lines: Iterable[str]) -> str:
    return "".join(f"\n  {redact(line)[:_LONGEST_LINE]}" for line in lines)
