"""Reads a project's page on a Python package index, in its JSON or its HTML form."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qs, unquote, urldefrag, urljoin, urlsplit

import requests
from packaging.utils import canonicalize_name
from packaging.version import Version

from stackbuild.base.masking import redact
from stackbuild.model.lock import FileSource
from stackbuild.net.client import Client, buffer_body, require_trusted_route
from stackbuild.net.errors import SIGN_IN, FetchError
from stackbuild.net.mirrors import require_trusted

_Entry = dict[str, Any]
"""One file of a page, with the keys of the JSON form."""
_SIGN_IN_MARKUP = re.compile(r"<form|<script|http-equiv|(sign|log)[ -]?[io]n", re.IGNORECASE)
_parse_version = lru_cache(maxsize=1024)(Version)


@dataclass(frozen=True, slots=True)
class IndexFile:
    """A wheel or an sdist, as an index describes it."""

    project: str
    version: Version
    filename: str
    page: str
    link: str
    """The file's address, relative to `page`."""
    sha256: str | None
    size: int | None
    uploaded: date | None
    requires_python: str | None
    is_yanked: bool
    metadata_hashes: dict[str, str] | None
    """None unless the index serves the wheel's metadata as a file of its own."""
    source: FileSource = "pypi"
    is_private: bool = False
    """True if PyPI does not have the file, which exempts it from the as-of date."""

    @property
    def url(self) -> str:
        return urldefrag(urljoin(self.page, self.link)).url

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


def find_file(client: Client, index: str, project: str, filename: str) -> str:
    """Returns the address of one of the project's files."""
    for file in list_files(client, index, project, is_wanted=filename.__eq__, needs_trust=False):
        if urlsplit(file.url).scheme in ("http", "https"):
            return file.url
    message = f"{redact(_page_url(index, project))} does not list the file."
    raise FetchError("not-found", message, "Check the index's address.")


def _page_url(index: str, project: str) -> str:
    return f"{index}/{canonicalize_name(project)}/"


def list_files(
    client: Client,
    index: str,
    project: str,
    *,
    needs_trust: bool,
    is_wanted: Callable[[str], bool] = lambda filename: True,
) -> list[IndexFile]:
    """Returns the project's wheels and sdists. Only a caller that uses their hashes needs trust."""
    # pypi_simple's own records would take half a second for a page of ten thousand files.
    from pypi_simple import ACCEPT_JSON_PREFERRED, UnsupportedRepoVersionError

    if needs_trust:
        require_trusted(index)
    page = _page_url(index, project)

    def read(response: requests.Response) -> list[IndexFile]:
        if needs_trust:
            require_trusted_route(response)
        response = buffer_body(response)
        if "json" in response.headers.get("Content-Type", ""):
            entries = _json_entries(response, is_wanted)
        elif _is_sign_in_page(response.content.decode("latin-1"), project):
            raise _not_an_index(page)
        else:
            entries = _html_entries(response, is_wanted)
        return [file for entry in entries if (file := _parse_entry(entry, project, response.url))]

    try:
        return client.read(page, read, {"Accept": ACCEPT_JSON_PREFERRED})
    except (
        *(ValueError, KeyError, TypeError, AttributeError, RecursionError),
        UnsupportedRepoVersionError,
    ):
        raise _not_an_index(page) from None


def _is_sign_in_page(text: str, project: str) -> bool:
    """Detects a login page. A real project page would name at least one of its files."""
    name = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", project)))
    return not re.search(rf"{name}-\d", text, re.I) and bool(_SIGN_IN_MARKUP.search(text))


def _not_an_index(page: str) -> FetchError:
    hint = f"Check the index's address. {SIGN_IN}"
    return FetchError("bad-index", f"{redact(page)} is not an index page.", hint)


def _json_entries(response: requests.Response, is_wanted: Callable[[str], bool]) -> list[_Entry]:
    def drop_unwanted(entry: _Entry) -> _Entry | None:  # While parsing, to save memory.
        return entry if "filename" not in entry or is_wanted(entry["filename"]) else None

    return list(filter(None, json.loads(response.content, object_hook=drop_unwanted)["files"]))


def _html_entries(response: requests.Response, is_wanted: Callable[[str], bool]) -> list[_Entry]:
    from pypi_simple import parse_links_stream_response

    def hashes(text: str) -> dict[str, str]:
        return {name: values[0] for name, values in parse_qs(text).items()}

    entries = []
    for link in parse_links_stream_response(response):
        address = urlsplit(link.url)
        filename = unquote(address.path).rpartition("/")[2]
        filename = filename if filename.endswith(".whl") else link.text
        if is_wanted(filename):
            data = {name.removeprefix("data-"): value for name, value in link.attrs.items()}
            metadata = data.get("core-metadata") or data.get("dist-info-metadata")
            entries.append(
                {
                    "filename": filename,
                    "url": link.url,
                    "hashes": hashes(address.fragment),
                    "upload-time": data.get("upload-time"),
                    "requires-python": data.get("requires-python"),
                    "yanked": "yanked" in data,
                    "core-metadata": metadata and (hashes(str(metadata)) or True),
                }
            )
    return entries


def _parse_entry(entry: _Entry, project: str, page: str) -> IndexFile | None:
    """Returns None for an egg, an installer, or a file whose name gives no valid version."""
    if not (version := _version_in(entry["filename"], project)):
        return None
    uploaded, size = entry.get("upload-time"), entry.get("size")
    metadata = entry.get("core-metadata") or entry.get("dist-info-metadata") or None
    return IndexFile(
        project=project,
        version=version,
        filename=entry["filename"],
        page=page,
        link=str(entry["url"]),
        sha256=entry["hashes"].get("sha256", "").lower() or None,
        size=None if size is None else int(size),
        uploaded=date.fromisoformat(uploaded[:10]) if uploaded else None,  # The time is in UTC.
        requires_python=entry.get("requires-python"),
        is_yanked=bool(entry.get("yanked")),
        metadata_hashes=metadata and ({} if metadata is True else dict(metadata)),
    )


def _version_in(filename: str, project: str) -> Version | None:
    from pypi_simple import parse_filename

    with suppress(ValueError, IndexError):
        if "/" in filename or "\\" in filename:
            return None
        if filename.endswith(".whl"):
            return _parse_version(filename.split("-")[1])
        _, version, kind = parse_filename(filename, project)
        return _parse_version(version) if kind == "sdist" else None
    return None
