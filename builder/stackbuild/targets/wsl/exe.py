"""Runs wsl.exe, from Windows or from a distro, and tells its failures from a Linux command's."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from stackbuild.base.errors import StackbuildError
from stackbuild.targets.wsl.failures import FAILURES, error_for

ProcessResult = subprocess.CompletedProcess[bytes]

QUERY_SECONDS = 30.0
START_SECONDS = 120.0
"""The time limit for a command that may have to boot WSL's virtual machine."""

# wsl.exe fails with -1. A distro sees that as 255, which a Linux command may also exit with.
_FAILED, _MAYBE_FAILED = (-1, 0xFFFFFFFF), 255
_ERROR_CODE = re.compile(rb"\bWsl(?:/\w+)*/(\w+)")
_SYSTEM32 = "/mnt/c/Windows/System32"  # For a distro that keeps Windows off its PATH.
_LONGEST_EXCERPT = 600


@dataclass(frozen=True)
class Wsl:
    program: str

    def argv(
        self, distro: str, command: Sequence[str], *, user: str | None = None, cwd: str = "/"
    ) -> list[str]:
        """Returns the command line that runs `command` in a distro, without a shell."""
        as_user = ("--user", user) if user else ()
        return [self.program, "--distribution", distro, *as_user, "--cd", cwd, "--exec", *command]

    def query(self, *arguments: str, seconds: float | None = None) -> ProcessResult:
        """Runs one of wsl.exe's own commands, such as `--list`."""
        return self.run([self.program, *arguments], seconds or QUERY_SECONDS)

    def run_in(self, distro: str, command: Sequence[str]) -> ProcessResult:
        """Runs a short command as a distro's default user. Raises if wsl.exe itself fails."""
        result = self.run(self.argv(distro, command), START_SECONDS)
        raise_if_wsl_failed(result.returncode, result.stdout, distro)
        return result

    @staticmethod
    def run(argv: Sequence[str], seconds: float | None) -> ProcessResult:
        """Runs a command line with no input, and captures its output."""
        try:
            return subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=wsl_environment(),
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise error_for("wsl-silent") from None

    def feed(
        self, argv: Sequence[str], chunks: Iterable[bytes], seconds: float | None
    ) -> ProcessResult:
        """Runs a command line with `chunks` as its input. The time limit starts after the last."""
        # Output goes to files: a pipe that is not read while we write would fill up and deadlock.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=wsl_environment()
            )
            try:
                _write_input(process, chunks)
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                raise error_for("wsl-silent") from None
            except BaseException:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(QUERY_SECONDS)  # Its input has ended, so let it clean up.
                raise
            finally:
                process.kill()
                process.wait()
            stdout.seek(0)
            stderr.seek(0)
            return ProcessResult(argv, process.returncode, stdout.read(), stderr.read())


def find_wsl() -> Wsl:
    if program := windows_program("wsl.exe"):
        return Wsl(program)
    if sys.platform == "win32":
        raise error_for("no-wsl")
    raise StackbuildError(
        "no-wsl",
        "wsl.exe was not found. This needs Windows, or a WSL distro with interop turned on.",
        "`stackbuild export STACK --format wsl -o FILE` makes a file to install on Windows.",
    )


def windows_program(name: str) -> str | None:
    """Returns the path of a Windows program, from Windows or from a distro."""
    return shutil.which(name) or shutil.which(name, path=_SYSTEM32)


def wsl_environment() -> dict[str, str]:
    """Returns the variables to run wsl.exe with, which ask it for UTF-8 output."""
    # From a distro, a Windows program gets only the variables that WSLENV names.
    shared = filter(None, (os.environ.get("WSLENV"), "WSL_UTF8/w"))
    return {**os.environ, "WSL_UTF8": "1", "WSLENV": ":".join(shared)}


def raise_if_wsl_failed(exit_code: int, stdout: bytes, distro: str) -> None:
    """Raises if the exit code of a command in a distro is wsl.exe's, and not the command's."""
    if exit_code in _FAILED or (exit_code == _MAYBE_FAILED and _error_code_in(stdout)):
        raise _wsl_error(stdout, b"", distro)


def require_success(result: ProcessResult, distro: str = "NAME") -> None:
    """Raises if one of wsl.exe's own commands, such as `--import`, failed."""
    if result.returncode:
        raise _wsl_error(result.stdout, result.stderr, distro)


def decode_output(output: bytes) -> str:
    """Decodes wsl.exe's output. Old releases ignore WSL_UTF8, and write UTF-16."""
    return output.decode("utf-16-le" if b"\0" in output else "utf-8", errors="replace")


def excerpt(*outputs: bytes) -> str:
    """Returns the end of a program's output as one line, for an error message."""
    return " ".join(" ".join(map(decode_output, outputs)).split())[-_LONGEST_EXCERPT:]


def run_interop(program: str, *arguments: str) -> ProcessResult:
    """Runs one of the programs through which a distro reaches Windows, such as cmd.exe."""
    if not (path := windows_program(program)):
        raise interop_error(f"{program} was not found.")
    return Wsl.run([path, *arguments], QUERY_SECONDS)


def wslpath(flag: str, path: str) -> str:
    """Translates a path for Windows (`-w`) or Linux (`-u`). Returns "" if that side has none."""
    result = run_interop("wslpath", flag, path)
    return "" if result.returncode else os.fsdecode(result.stdout).removesuffix("\n")


def interop_error(message: str) -> StackbuildError:
    return StackbuildError("no-interop", message, "Run this command in a Windows terminal.")


def _error_code_in(stdout: bytes) -> str:
    # With the NULs removed, ASCII text is the same in UTF-8, in UTF-16 and in a mixture of them.
    codes: list[bytes] = _ERROR_CODE.findall(stdout.replace(b"\0", b""))
    return codes[-1].decode() if codes else ""


def _wsl_error(stdout: bytes, stderr: bytes, distro: str) -> StackbuildError:
    for code, failure in FAILURES.items():
        if _error_code_in(stdout) in failure.codes:
            return error_for(code, excerpt(stderr) if code == "import-failed" else "", name=distro)
    return StackbuildError(
        "wsl-failed",
        f"wsl.exe failed: {excerpt(stderr, stdout) or 'it gave no reason.'}",
        "Run `wsl --update`, restart Windows, and try again.",
    )


def _write_input(process: "subprocess.Popen[bytes]", chunks: Iterable[bytes]) -> None:
    assert process.stdin
    try:
        for chunk in chunks:
            try:
                process.stdin.write(chunk)
            except OSError:  # The process has stopped reading, and its output says why.
                return
    finally:
        with suppress(OSError):
            process.stdin.close()
