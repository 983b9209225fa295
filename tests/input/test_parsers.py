"""Whatever a parser is given, it answers with a value or with an error meant for the user."""

import random
import re
from contextlib import suppress

import pytest

from stackbuild.base.errors import StackbuildError
from support.parsers import PARSERS

ROUNDS = 150
PIECES = [
    *(bytes([byte]) for byte in b"\0\n\r \t\"'\\/:@#*&[]{}()=,.-%~|09\xff"),
    *("é²٣\u2028".encode(), b"null", b"[]", b"{}", b"1e999", b"\\ud800", b"\\UFFFFFFFF"),
    *(b"9" * 5000, b"[" * 2000, b"(" * 600, b"://[", b"\xff" * 8),
]


def mutated(sample, chance):
    """With a few of its words, or runs of bytes, replaced."""
    for _ in range(chance.randint(1, 3)):
        words = [word.span() for word in re.finditer(rb'\w+|"[^"]*"', sample)]
        start = chance.randrange(len(sample) + 1)
        end = start + chance.choice([0, 1, 8])
        start, end = chance.choice(words) if words and chance.random() < 0.5 else (start, end)
        same_length = chance.randbytes(end - start)
        piece = chance.choice([chance.choice(PIECES), chance.choice(PIECES), same_length])
        sample = sample[:start] + piece + sample[end:]
    return sample


@pytest.mark.parametrize("name", PARSERS)
def test_any_input_gives_a_value_or_a_clear_error(name, tmp_path):
    parser, chance = PARSERS[name], random.Random(name)
    assert all(parser.parse(sample, tmp_path) for sample in parser.samples)
    for _ in range(ROUNDS):
        with suppress(StackbuildError):
            parser.parse(mutated(chance.choice(parser.samples), chance), tmp_path)
