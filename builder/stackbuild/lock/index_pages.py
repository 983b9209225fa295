"""A project's page on one wheel index. A project that the index lacks has an empty one."""

from collections.abc import Callable
from typing import TypeVar

import requests
from pypi_simple import (
    ACCEPT_JSON_PREFERRED,
    DistributionPackage,
    ProjectPage,
    UnsupportedRepoVersionError,
)

from stackbuild.net.client import Client, require_trusted_route
from stackbuild.net.failures import FetchError, StatusError, is_sign_in_page, not_an_index
from stackbuild.net.mirrors import require_trusted
from stackbuild.net.pages import in_memory

T = TypeVar("T")

# An index on S3 answers 403 for a project that it lacks.
_ABSENT = (403, 404)


def greet(client: Client, index: str) -> str:
    """The page of pip, which nearly every index has. uv takes long to give up on a dead one."""

    def read(response: requests.Response) -> str:
        require_trusted_route(response)
        return _text(response)

    require_trusted(index)
    page = _read(client, index, "pip", read) or ""
    if is_sign_in_page(page, "pip"):
        raise not_an_index(f"{index}/pip/")
    return page


def text_of(client: Client, index: str, project: str) -> str:
    """Far quicker to search than to parse."""
    return _read(client, index, project, _text) or ""


def files_on(client: Client, index: str, project: str) -> list[DistributionPackage]:
    def parse(response: requests.Response) -> list[DistributionPackage]:
        return ProjectPage.from_response(in_memory(response), project).packages

    try:
        return _read(client, index, project, parse) or []
    except (ValueError, UnsupportedRepoVersionError):
        raise not_an_index(f"{index}/{project}/") from None


def is_absent(failure: FetchError) -> bool:
    return isinstance(failure, StatusError) and failure.status in _ABSENT


def _read(
    client: Client, index: str, project: str, consume: Callable[[requests.Response], T]
) -> T | None:
    try:
        return client.read(f"{index}/{project}/", consume, {"Accept": ACCEPT_JSON_PREFERRED})
    except FetchError as failure:
        if is_absent(failure):
            return None
        raise


def _text(response: requests.Response) -> str:
    return in_memory(response).content.decode("latin-1")
