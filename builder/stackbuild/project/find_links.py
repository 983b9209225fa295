"""Takes packages from the folders and pages that a project names with `--find-links`.

A recipe has no such option, so it names each file that the project needs by path or address.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import RepositoryPage

from stackbuild.base.errors import StackbuildError
from stackbuild.base.masking import redact
from stackbuild.compat.frameworks import find_framework
from stackbuild.model.recipe import PipRequirement
from stackbuild.net.client import Client, require_trusted_route
from stackbuild.net.pages import in_memory
from stackbuild.project.model import Need, Notes, Project
from stackbuild.project.packages import why_unwanted
from stackbuild.project.reading.pip_lines import unusable_source
from stackbuild.resolve.pypi.target import applies, best_wheel

_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_LARGEST_METADATA = 4 << 20


@dataclass(frozen=True)
class _File:
    version: Version
    filename: str
    place: Path | str


class Links:
    """The wheels and sdists in a project's `--find-links` places, by name."""

    def __init__(self, project: Project, client: Client) -> None:
        self._client = client
        self._no_index = project.no_index
        self._files: dict[str, list[_File]] = {}
        for place in project.links:
            for filename, file in self._listed(place):
                parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
                with suppress(ValueError):
                    name, version, *_ = parse(filename)
                    # The recipe's own keys choose the framework and what belongs to it.
                    if not (find_framework(name) or why_unwanted(name)):
                        self._files.setdefault(name, []).append(_File(version, filename, file))

    def has(self, name: str) -> bool:
        return name in self._files

    def take(self, needs: Sequence[Need], python: str, notes: Notes) -> list[PipRequirement]:
        """Returns the files for those `needs` that are here, and for what those require in turn."""
        absent = [need.name for need in needs if not (self.has(need.name) or need.from_conda)]
        if self._no_index and absent:
            raise unusable_source(
                f"The project has --no-index, and no --find-links place has {', '.join(absent)}.",
                "Add a --find-links line for the folder that holds them.",
            )
        taken: dict[str, PipRequirement] = {}
        waiting = list(needs)
        while waiting:
            need = waiting.pop(0)
            if self.has(need.name) and need.name not in taken:
                file = self._best(need, python)
                taken[need.name] = _requirement(need, file)
                notes.changes.append(f"{need} is {file.filename}, which --find-links led to.")
                waiting += self._required_by(file, need, python)
        return list(taken.values())

    def _listed(self, place: Path | str) -> list[tuple[str, Path | str]]:
        def links(response: requests.Response) -> list[str]:
            require_trusted_route(response)
            page = RepositoryPage.from_html(in_memory(response).content, response.url)
            return [link.url for link in page.links]

        try:
            if isinstance(place, Path):
                return [(file.name, file) for file in sorted(place.iterdir())]
            urls = self._client.read(place, links)
            return [(unquote(urlsplit(url).path).rpartition("/")[2], url) for url in urls]
        except (StackbuildError, OSError, ValueError) as failure:
            hint = getattr(failure, "hint", "Check that it lists wheels.")
            problem = f"The project's --find-links {place} cannot be read: {failure}"
            raise unusable_source(problem, hint) from None

    def _best(self, need: Need, python: str) -> _File:
        files = self._files[need.name]
        for version in sorted(need.versions.filter({x.version for x in files}), reverse=True):
            own = {file.filename: file for file in files if file.version == version}
            wheel = best_wheel((name for name in own if name.endswith(".whl")), python)
            if name := wheel or next((name for name in own if not name.endswith(".whl")), None):
                return own[name]
        raise unusable_source(
            f"The project's --find-links has {files[-1].filename}, but no file that fits {need}"
            f" on Linux with Python {python}.",
            "Give the Python that the files are for with --python, or add a file that fits.",
        )

    def _required_by(self, file: _File, need: Need, python: str) -> Iterator[Need]:
        if not file.filename.endswith(".whl"):
            # Only building an sdist tells what it requires, so any of the others may be needed.
            yield from map(Need, self._files)
            return
        for required in self._requirements(file) if len(self._files) > 1 else ():
            if any(applies(required, python, extra) for extra in ("", *need.extras)):
                name = canonicalize_name(required.name)
                yield Need(name, required.specifier, frozenset(required.extras))

    def _requirements(self, file: _File) -> list[Requirement]:
        place = file.place
        wheel = place if isinstance(place, Path) else io.BytesIO(self._client.fetch(place))
        try:
            with zipfile.ZipFile(wheel) as archive:
                [name] = filter(_METADATA.fullmatch, archive.namelist())
                with archive.open(name) as metadata:
                    fields, _ = parse_email(metadata.read(_LARGEST_METADATA))
            return [Requirement(text) for text in fields.get("requires_dist", ())]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise unusable_source(f"{place} is not a valid wheel.", "Replace the file.") from None


def _requirement(need: Need, file: _File) -> PipRequirement:
    if isinstance(file.place, Path):
        extras = tuple(sorted(need.extras))
        return PipRequirement(str(file.place), need.name, file.place, extras, need.hashes)
    text = f"{replace(need.at(''), marker=None)} @ {redact(file.place)}"
    return PipRequirement(text, need.name, hashes=need.hashes)
