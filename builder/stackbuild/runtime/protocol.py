"""What is asked of a runtime, and what every runtime does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from stackbuild.base.holds import Hold, hold_folder
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.image import Image, Layer
from stackbuild.model.lock import Lock
from stackbuild.rootfs.unpack import extract_layer
from stackbuild.runtime.gpus import ALL, NONE, TRIAL, TRIAL_SECONDS, NoGpuError, trial_problem
from stackbuild.store.store import Store

MakeLayer = Callable[[], Layer | None]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False
    in_distro: bool = False
    """Whether `source` is a path of the stack's WSL distro, and not of this machine."""
    hold: Hold | None = field(default=None, compare=False, repr=False)
    """Keeps `prune` from a `source` that is ours."""


@dataclass(frozen=True)
class RunRequest:
    command: tuple[str, ...]
    cwd: Path | None = None
    """The user's folder. Without one the command sees the bare image: no home, no pip installs."""
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    gpus: str = "none"
    """`none`, nvidia-smi's indexes such as `0,1`, or `all` that can be had, which may be none."""


@dataclass(frozen=True)
class Captured:
    exit_code: int | None
    """None if the command ran out of time and was killed."""
    stdout: str
    stderr: str


@dataclass(frozen=True)
class Runtime(ABC):
    """Runs commands in one image. As in a shell, signal N gives the exit code 128 + N."""

    name: ClassVar[str]
    store: Store
    image: Image
    reporter: Reporter

    @property
    def settings(self) -> Settings:
        return self.store.settings

    @property
    def stack_home(self) -> Path:
        return self.store.stack_home(self.image.name)

    def lock(self) -> Lock:
        return self.store.lock_of(self.image)

    def temporary_parent(self) -> str | None:
        """Where to make a folder that both we and a command use. None is the system's place."""
        return None

    def mount_layer(self, path: Path, make_layer: MakeLayer, target: str) -> Mount:
        """Files that go beside the image, unpacked on first use and kept at `path` in the store."""

        def fill(folder: Path) -> None:
            if layer := make_layer():
                extract_layer(self.store, layer, folder)

        folder, hold = hold_folder(lambda: self.store.ensure_folder(path, fill))
        return Mount(folder, target, hold=hold)

    @abstractmethod
    def attach(self, request: RunRequest) -> int:
        """Run with this process's standard streams, passing on its signals.

        It returns when the command does. Background jobs go on, and keep the folders that they use.
        """

    @abstractmethod
    def capture(self, request: RunRequest, timeout: float | None) -> Captured:
        """Runs with no input, for at most `timeout` seconds.

        With a timeout, what the command leaves running is killed. Without one it goes on.
        """

    def gpu_problem(self, gpus: str = ALL) -> str | None:
        """Starts the driver inside the image. If that fails, the cause and its remedy."""
        if gpus == NONE:
            return "--gpus is none."
        trial = RunRequest(("python", "-S", "-c", TRIAL), gpus=gpus)
        try:
            return trial_problem(self._capture_on_gpu(trial, TRIAL_SECONDS))
        except NoGpuError as error:
            return error.problem

    @abstractmethod
    def _capture_on_gpu(self, request: RunRequest, timeout: float) -> Captured:
        """As `capture`, but raises NoGpuError where that would fall back on the CPU."""
