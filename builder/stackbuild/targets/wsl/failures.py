"""Reads the known WSL errors from failures.toml. setup-wsl.ps1 gets the same table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from stackbuild.base import toml
from stackbuild.base.errors import StackbuildError


class WslFailure(NamedTuple):
    message: str
    hint: str
    codes: Sequence[str] = ()
    """The codes with which wsl.exe reports this failure."""


_TABLES = toml.loads(Path(__file__).with_name("failures.toml").read_text(encoding="utf-8"))

WINDOWS_BUILD: int = _TABLES["needs"]["windows_build"]
WSL_FOR_FILES: str = _TABLES["needs"]["wsl_for_files"]
FAILURES = {code: WslFailure(**row) for code, row in _TABLES["failures"].items()}


def error_for(code: str, detail: str = "", **values: str) -> StackbuildError:
    """Returns the error with this code. `values` fill its braces, and `detail` is appended."""
    message, hint, _ = FAILURES[code]
    message = f"{message.format(**values)} {detail}".strip()
    return StackbuildError(code, message, hint.format(**values))


@contextmanager
def errors_as_no_wsl() -> Iterator[None]:
    """Gives any error the code `no-wsl`, which makes the caller try the next runtime."""
    try:
        yield
    except StackbuildError as error:
        raise StackbuildError("no-wsl", error.message, error.hint) from None
