"""Formats commands for the user to type."""

import os
import shlex
from collections.abc import Sequence


def shell_command(words: Sequence[str], *, windows: bool = os.name == "nt") -> str:
    """Quotes a command. On Windows it uses double quotes, which every shell there accepts."""
    if not windows:
        return shlex.join(words)
    # PowerShell takes a bare comma for a list, and a backslash is no more special than a slash.
    plain = (word.replace("\\", "/").replace(",", " ") for word in words)
    return " ".join(
        word if shlex.quote(test) == test else f'"{word}"'
        for word, test in zip(words, plain, strict=True)
    )
