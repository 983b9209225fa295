"""The manual's links lead somewhere, and its commands and options exist."""

import re
import shlex
from functools import cache
from pathlib import Path

import click
from markdown_it import MarkdownIt

from stackbuild.cli import _stackbuild

PROJECT = Path(__file__).parents[1]
PAGES = [*sorted(PROJECT.glob("*.md")), *sorted((PROJECT / "docs").rglob("*.md"))]


@cache
def tokens(page):
    blocks = MarkdownIt("js-default").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def anchors(page):
    """As GitHub makes them of headings."""
    found = tokens(page)
    titles = [found[at + 1].content for at, one in enumerate(found) if one.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links(page):
    targets = [token.attrs["href"] for token in tokens(page) if token.type == "link_open"]
    return [target for target in targets if "://" not in target]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = (page.parent / (path or page.name)).resolve()
    return target.exists() and (not anchor or anchor in anchors(target))


def command_lines(page):
    """What follows `stackbuild` in code, up to a pipe, a comment or another command."""
    code = [token.content for token in tokens(page) if token.type in ("fence", "code_inline")]
    return re.findall(r"(?m)(?:^ *|[$|] |bin/)stackbuild ([a-z][^|&#\n]*)", "\n".join(code))


def unknown_words(line):
    command, words = _stackbuild, shlex.split(line)
    while isinstance(command, click.Group) and words:
        name = words.pop(0)
        if not (command := command.get_command(click.Context(command), name)):
            return [name]
    options = {"--help", *(name for option in command.params for name in option.opts)}
    own = words[: words.index("--")] if "--" in words else words
    return [word for word in own if re.match(r"--?\w", word) and word not in options]


def test_every_relative_link_and_anchor_resolves():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert len(found) > len(PAGES)
    assert [(page.name, link) for page, link in found if not resolves(page, link)] == []


def test_every_command_and_option_in_the_manual_exists():
    found = [(page.name, line) for page in PAGES for line in command_lines(page)]
    assert len(found) > len(PAGES)
    assert [(page, line) for page, line in found if unknown_words(line)] == []
