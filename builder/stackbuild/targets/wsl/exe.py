"""Running wsl.exe, from Windows or from inside a distro, and telling its failures from Linux's."""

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
from stackbuild.targets.wsl.failures import code_for, known

Finished = subprocess.CompletedProcess[bytes]

QUERY_SECONDS = 30.0
START_SECONDS = 120.0
"""For whatever boots WSL's virtual machine."""

# wsl.exe fails with -1. Seen from a distro that is 255, which a Linux command may exit with too.
_FAILED, _MAYBE_FAILED = (-1, 0xFFFFFFFF), 255
_ERROR_CODE = re.compile(rb"\bWsl(?:/\w+)*/(\w+)")
_SYSTEM32 = "/mnt/c/Windows/System32"  # For a distro that keeps Windows off its PATH.
_LONGEST_QUOTE = 600


@dataclass(frozen=True)
class Wsl:
    program: str

    def argv(
        self,
        distro: str,
        command: Sequence[str],
        *,
        user: str | None = None,
        cwd: str | None = None,
    ) -> list[str]:
        """No shell reads `command`. `cwd` is an absolute Linux or Windows path, or `~`."""
        options = [*(("--user", user) if user else ()), *(("--cd", cwd) if cwd else ())]
        return [self.program, "--distribution", distro, *options, "--exec", *command]

    @staticmethod
    def environment() -> dict[str, str]:
        """Asks for UTF-8. From a distro, only what WSLENV names reaches a Windows program."""
        shared = filter(None, (os.environ.get("WSLENV"), "WSL_UTF8/w"))
        return {**os.environ, "WSL_UTF8": "1", "WSLENV": ":".join(shared)}

    @staticmethod
    def failure(
        exit_code: int, stdout: bytes, *, name: str = "NAME", stderr: bytes = b""
    ) -> StackbuildError | None:
        """None where the exit code is a Linux command's own. `name` is the distro's."""
        # Without its NULs, ASCII reads the same in UTF-8, in UTF-16 and in a mixture of them.
        codes = _ERROR_CODE.findall(stdout.replace(b"\0", b""))
        if exit_code not in _FAILED and not (exit_code == _MAYBE_FAILED and codes):
            return None
        if code := codes and code_for(codes[-1].decode()):
            return known(code, quoted(stderr) if code == "import-failed" else "", name=name)
        return unexplained(stdout, stderr)

    def ask(self, *arguments: str, seconds: float | None = None) -> Finished:
        return self.run([self.program, *arguments], seconds or QUERY_SECONDS)

    def run(self, argv: Sequence[str], seconds: float | None) -> Finished:
        try:
            return subprocess.run(
                argv,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self.environment(),
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise known("wsl-silent") from None

    def feed(self, argv: Sequence[str], chunks: Iterable[bytes], seconds: float | None) -> Finished:
        """`seconds` is how long it may take after the last chunk."""
        # Files, since a pipe that nobody reads while we write would fill up and stop us both.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=self.environment()
            )
            try:
                _write(process, chunks)
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                raise known("wsl-silent") from None
            except BaseException:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(QUERY_SECONDS)  # Its input has ended, so it is tidying up.
                raise
            finally:
                process.kill()
                process.wait()
            stdout.seek(0)
            stderr.seek(0)
            return Finished(argv, process.returncode, stdout.read(), stderr.read())

    def check(self, finished: Finished, name: str = "NAME") -> None:
        """For wsl.exe's own commands, where any exit code but 0 is its failure."""
        if finished.returncode:
            failure = self.failure(-1, finished.stdout, name=name, stderr=finished.stderr)
            assert failure
            raise failure


def find_wsl() -> Wsl:
    if program := windows_program("wsl.exe"):
        return Wsl(program)
    if sys.platform == "win32":
        raise known("no-wsl")
    raise StackbuildError(
        "no-wsl",
        "wsl.exe was not found. It takes Windows, or a WSL distro with interop turned on.",
        "`stackbuild export STACK --format wsl -o FILE` makes a file to install on Windows.",
    )


def windows_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_SYSTEM32)


def text_of(output: bytes) -> str:
    """Old builds ignore WSL_UTF8, and write UTF-16."""
    return output.decode("utf-16-le" if b"\0" in output else "utf-8", errors="replace")


def quoted(*outputs: bytes) -> str:
    return " ".join(" ".join(map(text_of, outputs)).split())[-_LONGEST_QUOTE:]


def unexplained(stdout: bytes, stderr: bytes) -> StackbuildError:
    return StackbuildError(
        "wsl-failed",
        f"wsl.exe failed: {quoted(stderr, stdout) or 'it gave no reason.'}",
        "Run `wsl --update`, restart Windows, and try again.",
    )


def _write(process: "subprocess.Popen[bytes]", chunks: Iterable[bytes]) -> None:
    assert process.stdin
    try:
        for chunk in chunks:
            try:
                process.stdin.write(chunk)
            except OSError:  # It has stopped reading, and its output says why.
                return
    finally:
        with suppress(OSError):
            process.stdin.close()
