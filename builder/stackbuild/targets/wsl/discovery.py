"""Finding our distros among all that WSL has, and bringing the store's record up to date."""

from collections.abc import Collection
from contextlib import suppress

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.targets.wsl import records as distros
from stackbuild.targets.wsl.exe import Wsl
from stackbuild.targets.wsl.installed import Registered, marker_in, registered
from stackbuild.targets.wsl.locations import Location, location_of
from stackbuild.targets.wsl.marker import Marker
from stackbuild.targets.wsl.records import Distro


def survey(
    wsl: Wsl, settings: Settings, reporter: Reporter, stacks: Collection[str] | None
) -> list[tuple[Distro, Registered]]:
    """Looking into a distro starts it, so only those recorded or named as one of `stacks` are
    looked into. With None, all are.
    """
    records = {one.name.lower(): one for one in distros.installed(settings)}
    present = {one.name.lower(): one for one in registered(wsl)}
    for gone in records.keys() - present.keys():
        distros.forget(settings, gone)
    found = []
    for key, one in sorted(present.items()):
        if stacks is not None and key not in records and key not in stacks:
            continue
        if one.is_busy:
            reporter.warn(f"{one.name} is left out, as WSL is {one.state.lower()} it.")
            continue
        try:
            marker = marker_in(wsl, one.name)
        except StackbuildError as error:
            reporter.warn(f"{one.name} is left out. {error.message}\n{error.hint}")
            continue
        if marker:
            found.append((record(wsl, settings, one.name, marker), one))
        else:
            distros.forget(settings, key)
    return found


def record(wsl: Wsl, settings: Settings, name: str, marker: Marker) -> Distro:
    """Note what a distro holds now. Its location is kept if the disk has not moved away."""
    location = known_location(wsl, settings, name)
    distro = Distro(name, marker.name, marker.digest, str(location.windows) if location else None)
    if distro != distros.recorded(settings, name):
        distros.remember(settings, distro)
    return distro


def known_location(wsl: Wsl, settings: Settings, name: str) -> Location | None:
    """The folder that the store's record gives, if a disk is still there."""
    noted = distros.recorded(settings, name)
    with suppress(StackbuildError):
        if noted and noted.location and (found := location_of(wsl, noted.location)).has_disk():
            return found
    return None
