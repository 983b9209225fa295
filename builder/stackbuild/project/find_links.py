"""Takes packages from the folders and pages that a project names with `--find-links`.

A recipe has no such option, so it names each file that the project needs by path or address.
"""

import io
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
from stackbuild.net.client import Client, buffer_body, require_trusted_route
from stackbuild.project.model import Dependency, Notes, Project, source_error
from stackbuild.project.packages import why_unwanted
from stackbuild.resolve.pypi.wheels import applies, best_wheel, read_metadata


@dataclass(frozen=True)
class _File:
    version: Version
    filename: str
    location: Path | str


class FindLinks:
    """The wheels and sdists in a project's `--find-links` locations, by name."""

    def __init__(self, project: Project, client: Client) -> None:
        self._client = client
        self._no_index = project.no_index
        self._files: dict[str, list[_File]] = {}
        for location in project.links:
            for filename, file in self._list_files(location):
                parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
                with suppress(ValueError):
                    name, version, *_ = parse(filename)
                    # The recipe's own keys choose the framework and what belongs to it.
                    if not (find_framework(name) or why_unwanted(name)):
                        self._files.setdefault(name, []).append(_File(version, filename, file))

    def has(self, name: str) -> bool:
        return name in self._files

    def requirements_for(
        self, deps: Sequence[Dependency], python: str, notes: Notes
    ) -> list[PipRequirement]:
        """Returns the files for those `deps` that are here, and for what those require in turn."""
        absent = [dep.name for dep in deps if not (self.has(dep.name) or dep.from_conda)]
        if self._no_index and absent:
            raise source_error(
                f"The project has --no-index, and no --find-links place has {', '.join(absent)}.",
                "Add a --find-links line for the folder that holds them.",
            )
        taken: dict[str, PipRequirement] = {}
        waiting = list(deps)
        while waiting:
            dep = waiting.pop(0)
            if self.has(dep.name) and dep.name not in taken:
                file = self._best(dep, python)
                taken[dep.name] = _requirement(dep, file)
                notes.changes.append(f"{dep} is {file.filename}, which --find-links led to.")
                waiting += self._required_by(file, dep, python)
        return list(taken.values())

    def _list_files(self, location: Path | str) -> list[tuple[str, Path | str]]:
        def links(response: requests.Response) -> list[str]:
            require_trusted_route(response)
            page = RepositoryPage.from_html(buffer_body(response).content, response.url)
            return [link.url for link in page.links]

        try:
            if isinstance(location, Path):
                return [(file.name, file) for file in sorted(location.iterdir())]
            urls = self._client.read(location, links)
            return [(unquote(urlsplit(url).path).rpartition("/")[2], url) for url in urls]
        except (StackbuildError, OSError, ValueError) as failure:
            hint = getattr(failure, "hint", "Check that it lists wheels.")
            problem = f"The project's --find-links {location} cannot be read: {failure}"
            raise source_error(problem, hint) from None

    def _best(self, dep: Dependency, python: str) -> _File:
        files = self._files[dep.name]
        for version in sorted(dep.versions.filter({x.version for x in files}), reverse=True):
            own = {file.filename: file for file in files if file.version == version}
            wheel = best_wheel((name for name in own if name.endswith(".whl")), python)
            if name := wheel or next((name for name in own if not name.endswith(".whl")), None):
                return own[name]
        raise source_error(
            f"The project's --find-links has {files[-1].filename}, but no file that fits {dep}"
            f" on Linux with Python {python}.",
            "Give the Python that the files are for with --python, or add a file that fits.",
        )

    def _required_by(self, file: _File, dep: Dependency, python: str) -> Iterator[Dependency]:
        if not file.filename.endswith(".whl"):
            # Only building an sdist tells what it requires, so any of the others may be needed.
            yield from map(Dependency, self._files)
            return
        for required in self._requirements(file) if len(self._files) > 1 else ():
            if applies(required, python, dep.extras):
                name = canonicalize_name(required.name)
                yield Dependency(name, required.specifier, frozenset(required.extras))

    def _requirements(self, file: _File) -> list[Requirement]:
        location = file.location
        wheel = location if isinstance(location, Path) else io.BytesIO(self._client.fetch(location))
        try:
            fields, _ = parse_email(read_metadata(wheel))
            return [Requirement(text) for text in fields.get("requires_dist", ())]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise source_error(f"{location} is not a valid wheel.", "Replace the file.") from None


def _requirement(dep: Dependency, file: _File) -> PipRequirement:
    if isinstance(file.location, Path):
        extras = tuple(sorted(dep.extras))
        return PipRequirement(str(file.location), dep.name, file.location, extras, dep.hashes)
    text = f"{replace(dep.with_versions(''), marker=None)} @ {redact(file.location)}"
    return PipRequirement(text, dep.name, hashes=dep.hashes)
