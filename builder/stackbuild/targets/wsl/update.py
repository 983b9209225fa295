"""The steps of `wsl update`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.model.check import Check
from stackbuild.model.image import Image
from stackbuild.store.store import Store
from stackbuild.targets.wsl.discovery import known_location, record
from stackbuild.targets.wsl.failures import known
from stackbuild.targets.wsl.filesystem.update import update_to
from stackbuild.targets.wsl.in_distro import apply_update, check_unchanged, smoke_test
from stackbuild.targets.wsl.install import ImageSource, gpu_serves
from stackbuild.targets.wsl.installed import ours, registered
from stackbuild.targets.wsl.locations import default_parent
from stackbuild.targets.wsl.marker import Marker
from stackbuild.targets.wsl.prerequisites import usable_wsl
from stackbuild.targets.wsl.records import Distro, installed

_NEW_STEPS = (
    "The recipe's `run:` steps differ from the distro's. An update carries only what they wrote in "
    "/opt and /usr/local; `stackbuild wsl install --name NEW` makes a distro with all of it."
)


@dataclass(frozen=True)
class Updated:
    distro: Distro
    changed: bool
    notes: list[str]
    checks: list[Check]


class Updater:
    def __init__(self, store: Store, reporter: Reporter, consent: Callable[[str], None]) -> None:
        self._wsl = usable_wsl()[0]
        self._store, self._reporter, self._consent = store, reporter, consent

    def update(self, source: ImageSource, name: str | None) -> Updated:
        agreed = None
        if source.name:  # Before the build, where that can be.
            name, agreed = self._target(name, source.name, agreed)
        elif name:
            self._updatable(name)
        store = self._store
        image = source.image()
        name, marker = self._target(name, image.name, agreed)
        lock, notes = store.lock_of(image), None
        if marker.digest == image.digest:
            if (notes := check_unchanged(self._wsl, name, lock.python)) is None:
                marker = replace(marker, layers=())
        elif lock.run and lock.run != marker.run:
            self._consent(_NEW_STEPS)
        changed = notes is None
        if notes is None:
            with self._reporter.stage(f"updating {name}"):
                notes = self._apply(store, image, name, marker)
        distro = record(self._wsl, self._store.settings, name, ours(self._wsl, name)[1])
        expects_gpu = gpu_serves(lock.cuda, lock.cudnn, self._reporter)
        with self._reporter.stage("smoke test"):
            checks = smoke_test(self._wsl, name, require_gpu=expects_gpu)
        return Updated(distro, changed, notes, checks)

    def _apply(self, store: Store, image: Image, name: str, marker: Marker) -> list[str]:
        update = update_to(store, image, marker, self._reporter)
        self._check_room(name, update.size_unpacked)
        try:
            return apply_update(self._wsl, name, update.chunks)
        except StackbuildError as error:
            # The distro forgets its layers when it finds that one of their files was changed.
            is_retried = error.code == "update-failed" and marker.layers
            if not is_retried or (marker := ours(self._wsl, name)[1]).layers:
                raise
        self._reporter.note(f"Some of the stack's files were changed in {name}, so all are sent.")
        return self._apply(store, image, name, marker)

    def _check_room(self, name: str, size: int) -> None:
        """On Windows' drive, since a distro's own disk claims a terabyte."""
        location = known_location(self._wsl, self._store.settings, name)
        try:
            (location or default_parent(self._wsl)).check_room(size)
        except StackbuildError as error:
            if location:
                error.hint = "Nothing was changed. Free some space there, and run the update again."
                raise
            if error.code == "disk-full":  # The drive is a guess, so it stops nothing.
                self._reporter.warn(f"If {name} is where WSL puts distros: {error.message}")

    def _target(self, name: str | None, stack: str, agreed: Marker | None) -> tuple[str, Marker]:
        name, marker = self._updatable(name or self._holding(stack))
        if marker.name != stack and marker != agreed:
            self._consent(f"This replaces {marker.name} in {name} with {stack}.")
        return name, marker

    def _updatable(self, name: str) -> tuple[str, Marker]:
        distro, marker = ours(self._wsl, name)
        if distro.version == 1:
            raise known("wsl-1", name=distro.name)
        return distro.name, marker

    def _holding(self, stack: str) -> str:
        """The only distro that is recorded to hold the stack, or else the one of its name."""
        present = {one.name.lower() for one in registered(self._wsl)}
        records = [one for one in installed(self._store.settings) if one.name.lower() in present]
        names = [one.name for one in records if one.stack == stack]
        if len(names) == 1:
            return names[0]
        if stack in present:
            return stack
        if names:
            message = f"Several distros hold {stack}: {', '.join(names)}."
            raise InputError("usage", message, "Choose one with --name.")
        error = known("no-distro", name=stack)
        error.hint = "Give the distro's --name, or run `stackbuild wsl install` first."
        raise error
