"""Keeps a token in the path of a mirror or an index out of messages, images and rendered files.

A token cannot be told from a folder's name, so any part of a path may be one unless it is a word
that package servers commonly use.
"""

import re

_COMMON_WORD = re.compile(
    r"|\+?simple|whl|wheels?|index|packages?|pypi(-(all|group|proxy|remote|virtual|local))?|pip"
    r"|python|web|root|api|v\d|artifactory|repository|repo|nexus|mirrors?|pub|public|proxy|remote"
    r"|(ana)?conda(-(forge|proxy|remote))?|cloud|channels?|get|linux|apt|archive|snapshot"
    r"|debian(-security)?|security|(py)?torch(-wheels)?|nightly|test|stable|lts|cpu|cu\d{2,3}"
    r"|\d\.\d{1,2}",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"(://(?:[^\s/]*@)?)([^\s/]+)(/[^\s?#]*)")
# The first branch is for a password with a bare slash in it.
_USERINFO = re.compile(r"(?<=://)(?:[^\s/:@\[]*:(?!\d+/)[^\s@]*/[^\s@]*|[^\s/]*)@")
_CONDA_TOKEN = re.compile(r"(://[^\s/]+(?:/conda)?)/t/[^\s/]+")
_QUERY = re.compile(r"(://[^\s?]+)\?[^\s'\"`)]*[^\s'\"`).,:;]")
_UNMISTAKABLE_LENGTH = 16
_private_parts: set[tuple[str, str]] = set()


def redact(text: str) -> str:
    """Removes the user, password, conda token and query from every URL in `text`."""
    return _QUERY.sub(r"\1", _CONDA_TOKEN.sub(r"\1", _USERINFO.sub("", text)))


def may_hold_token(address: str) -> bool:
    """Tells whether the path of `address` has a part that could be a token."""
    return bool(_uncommon_parts(address))


def mask_in_messages(address: str) -> None:
    """Makes `mask_tokens` hide the parts of this address's path that could be a token."""
    _private_parts.update(_uncommon_parts(address))


def mask_tokens(text: str) -> str:
    """Returns `text` with `***` for each possible token, in the addresses of the token's server."""

    def hide(address: re.Match[str]) -> str:
        path = address[3]
        for host, part in sorted(_private_parts.copy(), key=lambda x: -len(x[1])):
            if host == address[2].lower():
                path = re.sub(rf"/{re.escape(part)}(?![\w-])", "/***", path)
        return address[1] + address[2] + path

    # Other programs also print a token in a cache's path, or in an address that they have cut.
    for part in {part for _, part in _private_parts.copy() if len(part) >= _UNMISTAKABLE_LENGTH}:
        text = re.sub(rf"/{re.escape(part)}(?![\w-])", "/***", text)
    return _ADDRESS.sub(hide, text)


def _uncommon_parts(address: str) -> set[tuple[str, str]]:
    if not (found := _ADDRESS.search(address)):
        return set()
    parts = found[3].split("/")
    return {(found[2].lower(), part) for part in parts if not _COMMON_WORD.fullmatch(part)}
