"""Picks the first runtime that works on this machine."""

import sys
from collections.abc import Callable
from typing import TypeVar

from stackbuild.base.errors import InputError, StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.runtime.bubblewrap import ForbiddenError
from stackbuild.runtime.protocol import Runtime
from stackbuild.store.store import Store

RUNTIMES = ("sandbox", "docker", "wsl")

_Result = TypeVar("_Result")


class BlockedError(StackbuildError):
    """No runtime works, but the sandbox will once the commands in the hint have been run."""


def candidates(name: str | None) -> tuple[str, ...]:
    """The runtimes to try, in order."""
    if name not in (None, *RUNTIMES):
        raise InputError(
            "unknown-runtime", f"There is no runtime '{name}'.", "Use sandbox, docker or wsl."
        )
    if name:
        return (name,)
    return ("wsl", "docker") if sys.platform == "win32" else ("sandbox", "docker")


def open_runtime(
    name: str | None, store: Store, image: Image, settings: Settings, reporter: Reporter
) -> Runtime:
    """The named runtime, or with no name the first of this system's that starts."""
    opened, refusals = _first_that_works(
        name, image.name, lambda candidate: _open(candidate, store, image, settings, reporter)
    )
    for refused, why in refusals.items():
        if refused == "wsl" or isinstance(why, ForbiddenError):  # These the user can cure.
            reporter.note(
                f"Using Docker. {why.message} {why.hint}\n`--runtime docker` hides this note."
            )
    return opened


def require_runtime(store: Store, lock: Lock, settings: Settings, reporter: Reporter) -> None:
    """Raises `no-runtime` unless the sandbox or Docker works. This needs no image."""

    def attempt(candidate: str) -> None:
        if candidate == "sandbox":
            from stackbuild.build.bubblewrap import working_bwrap

            working_bwrap(store, lock, settings, reporter)
        else:
            from stackbuild.targets.docker.engine import connect

            connect().close()

    _first_that_works(None, lock.name, attempt)


def _first_that_works(
    name: str | None, stack: str, attempt: Callable[[str], _Result]
) -> tuple[_Result, dict[str, StackbuildError]]:
    """Returns the result of the first attempt that succeeds, and the refusals before it."""
    refusals: dict[str, StackbuildError] = {}
    for candidate in candidates(name):
        try:
            return attempt(candidate), refusals
        except StackbuildError as error:
            # Any other error, such as a damaged image, is not cured by another runtime.
            if error.code != f"no-{candidate}":
                raise
            refusals[candidate] = error
    reasons = "".join(f"\n  {runtime}: {error.message}" for runtime, error in refusals.items())
    kind = BlockedError if isinstance(refusals.get("sandbox"), ForbiddenError) else StackbuildError
    raise kind(
        "no-runtime",
        f"Cannot run {stack} on this machine.{reasons}",
        "\n".join(f"For {runtime}: {error.hint}" for runtime, error in refusals.items()),
    )


def _open(name: str, store: Store, image: Image, settings: Settings, reporter: Reporter) -> Runtime:
    # Imported late: the Docker SDK alone takes longer to load than the sandbox takes to start.
    if name == "sandbox":
        from stackbuild.runtime.sandbox import open_sandbox

        return open_sandbox(store, image, settings, reporter)
    if name == "wsl":
        from stackbuild.targets.wsl.runtime import open_wsl

        return open_wsl(store, image, settings, reporter)
    from stackbuild.targets.docker.runtime import open_docker

    return open_docker(store, image, settings, reporter)
