"""Runs build code in a Docker container, with nothing of the host but the work folder."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from docker import APIClient
from docker.errors import APIError
from docker.types import Mount

from stackbuild.base.progress import Reporter
from stackbuild.build.wheels.runner import WORK, system_layers
from stackbuild.model import places
from stackbuild.resolve.wheel_builder import BuildSystem
from stackbuild.rootfs.splice import root_tar
from stackbuild.store.store import Store
from stackbuild.targets.docker.container import create_container
from stackbuild.targets.docker.engine import session

_REPOSITORY = "stackbuild-builder"
_TIMED_OUT = 124


@contextmanager
def open_docker_runner(
    system: Callable[[], BuildSystem], store: Store, reporter: Reporter
) -> Iterator["DockerRunner"]:
    """Makes an image of the build system, and removes it afterwards."""
    with session("run the build") as api:
        layers, tag = system_layers(system(), store, reporter), uuid.uuid4().hex[:12]
        image = f"{_REPOSITORY}:{tag}"
        try:
            api.import_image_from_stream(root_tar(store, layers, reporter), _REPOSITORY, tag)
            yield DockerRunner(system().python, api, image)
        finally:
            with suppress(APIError):  # The import failed.
                api.remove_image(image, force=True)


@dataclass(frozen=True)
class DockerRunner:
    python: str
    api: APIClient
    image: str

    def path_of(self, work: Path) -> PurePosixPath:
        return WORK

    def run(self, arguments: Sequence[str], work: Path, log: IO[bytes], seconds: float) -> int:
        # The container keeps its own time limit, which still applies if stackbuild is killed.
        limit = ["/usr/bin/timeout", "--kill-after=5", str(seconds)]
        mounts = [Mount(str(WORK), str(work), "bind"), Mount("/tmp", str(work / "tmp"), "bind")]
        isolation = {"network_mode": "none", "cap_drop": ["ALL"]}
        container = create_container(
            self.api,
            self.api.info(),
            self.image,
            {"mounts": mounts, "security_opt": ["no-new-privileges"], **isolation},
            entrypoint=[*limit, places.interpreter(self.python), *arguments],
            working_dir=str(WORK),
            environment={"PATH": places.PATH},
            use_config_proxy=False,  # Docker's own proxy settings can hold a password.
            hostname="builder",
        )
        try:
            container.start(stdin=False)
            exit_code = container.finish(log.write, log.write)
        finally:
            container.remove()
        if exit_code == _TIMED_OUT:
            raise TimeoutError
        return exit_code
