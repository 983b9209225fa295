"""Limits for what a mirror sends without a hash or a size to hold it to."""

import io

import requests

from stackbuild.base.files import CHUNK
from stackbuild.base.masking import redact
from stackbuild.net.failures import FetchError

LARGEST_PAGE = 128 << 20
"""For what is held in memory."""
LARGEST_LIST = 2 << 30
"""For conda's package list, which stays on disk."""


def in_memory(response: requests.Response) -> requests.Response:
    """The same response, its body read and found to be within the limit."""
    body = io.BytesIO()
    for chunk in response.raw.stream(CHUNK, decode_content=True):
        body.write(chunk)
        check_length(body.tell(), LARGEST_PAGE, response.url)
    body.seek(0)
    response.raw = body
    try:
        b" ".decode(response.encoding or "utf-8", "replace")
    except (LookupError, ValueError):  # The server's Content-Type names no real charset.
        response.encoding = None
    return response


def check_length(length: int, limit: int, url: str) -> None:
    if length > limit:
        message = f"{redact(url)} is over the limit of {limit >> 20:,} MiB."
        raise FetchError("bad-index", message, "Check the mirror's address.")
