"""After a rebuild, moves aside the packages in a stack's home that would hide the image's.

Code in the stack writes these files, so no path in them is followed out of the home.
"""

import csv
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.utils import canonicalize_name

from stackbuild.archives.tar import read_tar
from stackbuild.base.files import is_file
from stackbuild.base.progress import Reporter
from stackbuild.model import places
from stackbuild.model.image import Image
from stackbuild.store.embedded import embedded_files
from stackbuild.store.store import Store

_METADATA = re.compile(r"([^/]+?)(?:-(\d[^-/]*)[^/]*)?\.(?:dist-info|egg-info|egg-link)")
_MODULE = re.compile(r"(\w+)(?:\.py|/__init__\.py)")
_SHARED_MODULES = {"backports", "benchmarks", "docs", "examples", "scripts", "test", "tests"}
"""Module names that unrelated distributions ship, mostly by mistake."""
_PARKED_SCRIPTS = "stackbuild-bin"


@dataclass(frozen=True)
class _Installed:
    name: str
    version: str | None
    metadata: Path
    files: tuple[Path, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version or '(editable)'}"


def reconcile_home(store: Store, image: Image, reporter: Reporter) -> None:
    """Makes the image's packages win over the home's, and reports what no longer applies."""
    home = store.stack_home(image.name)
    base = home.parent.resolve() / home.name / ".local"
    sites = [x for x in sorted(base.glob("lib/python*/site-packages")) if x.resolve() == x]
    if not sites:
        return
    python = store.lock_of(image).python
    current = base / "lib" / f"python{python}" / "site-packages"
    installed = list(_installed_in(current, base)) if current in sites else []
    for site in sites:
        if site != current:
            _disable_site(site, base, installed, f"{image.name} now has Python {python}", reporter)
    if current in sites:
        _restore_scripts(current, base)
    if installed and (conflicts := _conflicting(installed, _site_paths(store, image, python))):
        parent = store.stack_set_aside(image.name)
        parent.mkdir(exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=f"{date.today()}-", dir=parent))
        for package in conflicts:
            _set_aside(package, base, aside)
        reporter.warn(
            f"The recipe's packages replace what pip had installed in {image.name}: "
            f"{', '.join(map(str, conflicts))}. Those files were moved to {aside}"
        )


def _installed_in(site: Path, base: Path) -> Iterator[_Installed]:
    for metadata in sorted(site.iterdir()):
        if found := _METADATA.fullmatch(metadata.name):
            listed = [site / row[0] for row in csv.reader(_lines(metadata / "RECORD")) if row]
            listed += [metadata / line for line in _lines(metadata / "installed-files.txt")]
            files = (Path(os.path.normpath(path)) for path in listed)
            own = (x for x in files if x.is_relative_to(base) and not x.is_relative_to(metadata))
            real = tuple(x for x in own if is_file(x) and x.parent.resolve() == x.parent)
            yield _Installed(canonicalize_name(found[1]), found[2], metadata, real)


def _lines(path: Path) -> list[str]:
    if not is_file(path) or path.is_symlink():
        return []
    return path.read_text("utf-8", "surrogateescape").replace("\0", "").splitlines()


def _conflicting(installed: list[_Installed], image_paths: list[str]) -> list[_Installed]:
    """Returns the packages that have the name, or a module, of one in the image."""
    tops = {path.partition("/")[0] for path in image_paths}
    names = {canonicalize_name(found[1]) for found in map(_METADATA.fullmatch, tops) if found}
    modules = _modules(image_paths) - _SHARED_MODULES

    def modules_of(package: _Installed) -> set[str]:
        site = package.metadata.parent
        return _modules(Path(os.path.relpath(file, site)).as_posix() for file in package.files)

    return [x for x in installed if x.name in names or modules_of(x) & modules]


def _modules(paths: Iterable[str]) -> set[str]:
    return {found[1] for found in map(_MODULE.fullmatch, paths) if found}


def _site_paths(store: Store, image: Image, python: str) -> list[str]:
    try:
        # The list leaves out the layer of Python itself, and with it conda's small packages.
        listed = json.loads(embedded_files(store, image).layer_list.read_bytes())["layers"]
        known = {entry["diff_id"]: list(entry["listing"]) for entry in listed}
        known |= {entry["bytecode"]: [] for entry in listed}
    except (OSError, ValueError, LookupError, TypeError):
        known = {}
    paths: list[str] = []
    for layer in image.layers:
        if layer.diff_id in known:
            paths += known[layer.diff_id]
            continue
        with store.open_layer(layer) as stream:
            paths += [f"/{member.name.lstrip('./')}" for member, _ in read_tar(stream)]
    site = f"{places.site_packages(python)}/"
    return [path.removeprefix(site) for path in paths if path.startswith(site)]


def _set_aside(package: _Installed, base: Path, aside: Path) -> None:
    """Moves a package's metadata last, so that the next build finishes an interrupted move."""
    if package.metadata.suffix == ".egg-link":
        paths = package.metadata.with_name("easy-install.pth")
        if lines := _lines(paths):
            kept = (line for line in lines if line not in _lines(package.metadata)[:1])
            paths.write_bytes(os.fsencode("".join(f"{line}\n" for line in kept)))
    for path in (*dict.fromkeys(package.files), package.metadata):
        if os.path.lexists(path):  # Two packages may list one file.
            (target := aside / path.relative_to(base)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    # Python would import an empty folder as a namespace package.
    folders = {
        x for file in package.files for x in file.parents if package.metadata.parent in x.parents
    }
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _disable_site(
    site: Path, base: Path, current: list[_Installed], why: str, reporter: Reporter
) -> None:
    """Reports another Python's packages once, and takes their commands off the PATH."""
    parked = site.with_name(_PARKED_SCRIPTS)
    if os.path.lexists(parked) or not (packages := list(_installed_in(site, base))):
        return
    parked.mkdir()
    in_use = {file for package in current for file in package.files}
    for file in {file for package in packages for file in package.files} - in_use:
        if file.parent == base / "bin":
            file.replace(parked / file.name)
    reporter.warn(
        f"{why}, so what pip installed for Python {site.parent.name.removeprefix('python')} no "
        f"longer applies: {', '.join(map(str, packages))}. Install them again, or add them to the "
        f"recipe. Their files stay in {site.parent}"
    )


def _restore_scripts(site: Path, base: Path) -> None:
    """Puts back the commands that `_disable_site` took away, now that their Python is back."""
    parked, commands = site.with_name(_PARKED_SCRIPTS), base / "bin"
    if parked.is_dir() and not (parked.is_symlink() or commands.is_symlink()):
        commands.mkdir(exist_ok=True)
        for script in parked.iterdir():
            if not os.path.lexists(commands / script.name):
                script.replace(commands / script.name)
        with suppress(OSError):
            parked.rmdir()
