"""Parses the `$NAME`, `${NAME}` and `$$` in a value of a recipe's `env:`."""

import re
from typing import NamedTuple

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PIECE = re.compile(rf"\$\$|\$({NAME})|\$\{{({NAME})\}}|\$?[^$]*")


class Piece(NamedTuple):
    text: str
    """Literal text, or a reference as it was written."""
    name: str | None
    """The variable that a reference names."""


def pieces_of(value: str) -> list[Piece]:
    """Splits a value into text and references. A `$` that starts no reference is text."""
    found = (match for match in _PIECE.finditer(value) if match[0])
    return [Piece("$" if x[0] == "$$" else x[0], x[1] or x[2]) for x in found]


def referred_names(value: str) -> set[str]:
    return {piece.name for piece in pieces_of(value) if piece.name}


def with_inherited(name: str, value: str, inherited: str) -> str:
    """Returns `value` with the parent recipe's value in place of each reference to `name`."""

    def written(piece: Piece) -> str:
        return f"${{{piece.name}}}" if piece.name else piece.text.replace("$", "$$")

    if name not in referred_names(value):
        return value
    parents = "".join(map(written, pieces_of(inherited)))
    return "".join(parents if x.name == name else written(x) for x in pieces_of(value))
