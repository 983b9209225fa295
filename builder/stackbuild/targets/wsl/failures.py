"""The known failures, from failures.toml. setup-wsl.ps1 is rendered from the same file."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stackbuild.base import toml
from stackbuild.base.errors import StackbuildError

_FACTS = toml.loads(Path(__file__).with_name("failures.toml").read_text(encoding="utf-8"))

WINDOWS_BUILD: int = _FACTS["needs"]["windows_build"]
WSL_FOR_FILES: str = _FACTS["needs"]["wsl_for_files"]


@dataclass(frozen=True)
class Failure:
    message: str
    hint: str
    codes: tuple[str, ...]
    """What wsl.exe calls it."""


@cache
def failures() -> dict[str, Failure]:
    return {
        code: Failure(row["message"], row["hint"], tuple(row.get("codes", ())))
        for code, row in _FACTS["failures"].items()
    }


def known(code: str, said: str = "", **values: str) -> StackbuildError:
    """`said` follows the message, and `values` fill its braces."""
    failure = failures()[code]
    message = f"{failure.message.format(**values)} {said}".strip()
    return StackbuildError(code, message, failure.hint.format(**values))


def code_for(wsl_code: str) -> str | None:
    return next((code for code, failure in failures().items() if wsl_code in failure.codes), None)
