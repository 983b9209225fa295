"""The steps of `wsl install`, in the order that finds a problem before any long wait."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stackbuild.archives.streams import chunks_of
from stackbuild.base.progress import Reporter, track_progress
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.runtime.detect import detect_host
from stackbuild.store.store import Store
from stackbuild.targets.wsl.filesystem.distro import check_installable, contents_chunks, contents_of
from stackbuild.targets.wsl.installed import check_name
from stackbuild.targets.wsl.locations import Location, default_parent, location_of
from stackbuild.targets.wsl.marker import Marker
from stackbuild.targets.wsl.prerequisites import gpu_obstacles, usable_wsl
from stackbuild.targets.wsl.records import Distro, remember
from stackbuild.targets.wsl.registration import Registrar

_LEAST_EXPANSION = 2  # Packages unpack to more than twice their size.
_UNNAMED = "stackbuild-check"


@dataclass(frozen=True)
class ImageSource:
    """An image that may still have to be built or pulled, and what is known of it beforehand."""

    name: str | None
    """The stack's name. A registry gives it, and the lock, only together with the image."""
    lock: Callable[[], Lock | None]
    image: Callable[[], Image]


@dataclass(frozen=True)
class Installed:
    distro: Distro
    expects_gpu: bool


class Installer:
    def __init__(
        self, name: str | None, folder: str | None, store: Store, reporter: Reporter
    ) -> None:
        self.wsl, release = usable_wsl()
        self._registrar = Registrar(self.wsl, release, reporter)
        self._name, self._store, self._reporter = name, store, reporter
        self._chosen = location_of(self.wsl, folder) if folder else None
        self._parent = self._chosen or default_parent(self.wsl)

    def from_file(self, path: Path, marker: Marker) -> Installed:
        self._place(marker.name)
        expects_gpu = gpu_serves(marker.cuda, None, self._reporter)
        return Installed(self._register(marker, self._read(path)), expects_gpu)

    def from_image(self, source: ImageSource) -> Installed:
        known = self._name or source.name
        location = self._place(known)[1] if known else self._location(_UNNAMED)
        location.check_room(0)
        with self._reporter.stage("checking WSL"):
            self._registrar.rehearse(location)
        if lock := source.lock():
            check_installable(lock)
            location.check_room(_LEAST_EXPANSION * sum(file.size for file in lock.packages))
            expects_gpu = gpu_serves(lock.cuda, lock.cudnn, self._reporter)
        store = self._store
        image = source.image()
        if not lock:
            lock = store.lock_of(image)
            check_installable(lock)
            expects_gpu = gpu_serves(lock.cuda, lock.cudnn, self._reporter)
        contents = contents_of(store, image, self._reporter)
        chunks = contents_chunks(store, contents, self._reporter)
        return Installed(self._register(contents.marker, chunks), expects_gpu)

    def _place(self, stack: str) -> tuple[str, Location]:
        name = self._name or stack
        check_name(name)
        location = self._location(name)
        self._registrar.check_free(name, location)
        return name, location

    def _location(self, name: str) -> Location:
        return self._chosen or self._parent / name

    def _register(self, marker: Marker, chunks: Iterable[bytes]) -> Distro:
        name, location = self._place(marker.name)  # Again: a download may have taken an hour.
        location.check_room(marker.size_unpacked)
        with self._reporter.stage(f"installing {name}"):
            self._registrar.register(name, location, chunks)
        distro = Distro(name, marker.name, marker.digest, str(location.windows))
        remember(self._store.settings, distro)
        return distro

    def _read(self, path: Path) -> Iterator[bytes]:
        with (
            path.open("rb") as file,
            self._reporter.task(path.name, path.stat().st_size) as advance,
        ):
            yield from track_progress(chunks_of(file), advance)


def gpu_serves(cuda: str | None, cudnn: str | None, reporter: Reporter) -> bool:
    """If so, the smoke test must find it. If not, the user is told why."""
    if not cuda:
        return False
    obstacles = gpu_obstacles(detect_host(), cuda, cudnn)
    for obstacle in obstacles:
        reporter.warn(f"{obstacle.message}\n{obstacle.hint}")
    return not obstacles
