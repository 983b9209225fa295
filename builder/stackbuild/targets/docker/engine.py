"""Connects to the Docker engine, and loads stored images into it."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.model import places
from stackbuild.model.image import Image
from stackbuild.store.store import Store
from stackbuild.targets.archive.writer import archive_chunks

_CONNECT_SECONDS = 20
_RUN_SETTINGS = ("Cmd", "Entrypoint", "Env", "Labels", "User", "WorkingDir")
_FAILURES = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)


def connect() -> docker.DockerClient:
    """Returns a client with no time limit, because loading a large image is silent for minutes."""
    try:
        client = docker.from_env(timeout=_CONNECT_SECONDS)
        system = client.version()["Os"]
    except _FAILURES as error:
        cause = _root_cause(error)
        raise StackbuildError(
            "no-docker",
            f"Cannot reach the Docker engine: {cause}.",
            "Add your user to the `docker` group, and log in again."
            if isinstance(cause, PermissionError)
            else "Start Docker, and check that `docker version` shows a server.",
        ) from error
    if system != "linux":
        raise StackbuildError(
            "no-docker",
            f"The Docker engine runs {system} containers, and a stack is a Linux image.",
            "Choose `Switch to Linux containers` in Docker Desktop's menu.",
        )
    client.api.timeout = None  # type: ignore[assignment]
    return client


@contextmanager
def session(purpose: str) -> Iterator[docker.APIClient]:
    """Yields the engine's API, and reports its failures as `Docker could not {purpose}`."""
    with closing(connect()) as client:
        try:
            yield client.api
        except _FAILURES as error:
            cause = error.explanation if isinstance(error, APIError) else _root_cause(error)
            raise StackbuildError(
                "docker-failed",
                f"Docker could not {purpose}: {cause}",
                "Check that the engine is running and has disk space (`docker system df`).",
            ) from error


def load(store: Store, image: Image, reporter: Reporter) -> str:
    """Sends `image` to the engine unless it is there already, and returns its tag."""
    with session(f"load {image.name}") as api:
        tag = tag_for(api, image.name, reporter)
        if not _is_same_image(inspect(api, tag), image):
            with reporter.task(f"Loading {tag} into Docker", image.size) as advance:
                check_events(api.load_image(archive_chunks(store, image, tag, advance)))
    return tag


def find_image_id(image: Image, tag: str) -> str:
    """Returns the engine's ID of `image`, which has just been loaded as `tag`.

    Every user and store on the machine shares the tags, so one may soon name another image.
    """
    with session(f"find {image.name}") as api:
        details = inspect(api, tag)
    if not (details and _is_same_image(details, image)):
        message = f"Docker's {tag} was replaced or removed while {image.name} was being loaded."
        raise StackbuildError("docker-failed", message, "Run the command again.")
    return str(details["Id"])


def tag_for(api: docker.APIClient, name: str, reporter: Reporter) -> str:
    """Returns `NAME:latest`, unless that would take the tag from an image that is not a stack."""
    holder = inspect(api, f"{name}:latest")
    if holder is None or _is_stack(holder):
        return f"{name}:latest"
    reporter.warn(f"Docker's {name}:latest is not a stack, so this one is {name}:stackbuild.")
    return f"{name}:stackbuild"


def check_events(events: Iterable[dict[str, Any]]) -> None:
    """Raises on any failure in a streamed reply, whose HTTP status is 200 even then."""
    for event in events:
        # The containerd store even prints a failure to unpack as ordinary output.
        printed = event.get("stream", "")
        if "error" in event or printed.startswith("Error"):
            raise DockerException(event.get("error", printed).strip())


def inspect(api: docker.APIClient, tag: str) -> dict[str, Any] | None:
    try:
        return dict(api.inspect_image(tag))
    except NotFound:
        return None


def _is_stack(details: dict[str, Any]) -> bool:
    variables = (details.get("Config") or {}).get("Env") or ()
    return any(f"{places.PREFIX}/bin" in variable for variable in variables)


def _is_same_image(details: dict[str, Any] | None, image: Image) -> bool:
    """Compares by content, because Docker's two image stores derive IDs differently."""
    if details is None:
        return False
    loaded, stored = details.get("Config") or {}, image.config.get("config", {})
    return details["RootFS"].get("Layers") == [layer.diff_id for layer in image.layers] and all(
        (loaded.get(key) or None) == (stored.get(key) or None) for key in _RUN_SETTINGS
    )


def _root_cause(error: BaseException) -> BaseException:
    """Returns the socket's own error, which three libraries have each wrapped."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error
