"""Encrypts an image with GnuPG, so that it can pass between the jobs of a public repository."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from publishing.runner import variable
from stackbuild.base.errors import InputError, StackbuildError

KEY_VARIABLE = "STACKBUILD_IMAGE_KEY"
_SHORTEST_KEY = 32


def encrypt(plain: Path, encrypted: Path) -> None:
    """Replaces the file `plain` with the file `encrypted`."""
    # Given the number of hashing rounds, gpg needs no agent.
    options = "--cipher-algo=AES256", "--compress-algo=none", "--s2k-count=65011712"
    _gpg(plain, encrypted, "--symmetric", *options)


def decrypt(encrypted: Path, plain: Path) -> None:
    """Replaces the file `encrypted` with the file `plain`."""
    _gpg(encrypted, plain, "--decrypt")


def _gpg(source: Path, target: Path, *options: str) -> None:
    key = variable(KEY_VARIABLE)
    if len(key) < _SHORTEST_KEY or not key.isprintable():  # gpg reads only the first line.
        message = f"{KEY_VARIABLE} must be one line of at least {_SHORTEST_KEY} characters."
        raise InputError("weak-key", message, "`openssl rand -hex 32` makes one.")
    if not shutil.which("gpg"):
        raise StackbuildError("no-gpg", "This runner has no gpg.", "Install GnuPG on it.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        command = ["gpg", "--batch", "--quiet", "--no-autostart", "--no-symkey-cache"]
        command += [f"--homedir={home}", "--pinentry-mode=loopback", "--passphrase-fd=0"]
        finished = subprocess.run([*command, *options, "-o", target, source], input=key.encode())
    if finished.returncode:
        hint = f"Its message is above. If {KEY_VARIABLE} has changed, run all the jobs again."
        raise StackbuildError("failed", f"gpg could not process {source.name}.", hint)
    source.unlink()
