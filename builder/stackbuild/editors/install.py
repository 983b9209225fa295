"""Makes the layer of packages that a stack lacks for ipykernel, on a kernel's first start."""

import json
from dataclasses import replace
from datetime import date

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from stackbuild.base.errors import StackbuildError
from stackbuild.build.packages.installer import package_layers
from stackbuild.build.packages.plan import LayerPlan
from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.model.lock import Lock
from stackbuild.net.client import Client
from stackbuild.resolve.pypi.uv import EVERY_PROJECT, ConflictError, Problem, Solution, Uv
from stackbuild.resolve.solvers import Solvers
from stackbuild.runtime.protocol import RunRequest, Runtime

# By this day, ipykernel and all that it needs had wheels for every Python from 3.6 on.
_EARLIEST_PERIOD = date(2022, 6, 1)
_LISTING_SECONDS = 300


def kernel_layer(runtime: Runtime, lock: Lock) -> Layer | None:
    """Returns the missing wheels in versions that fit the stack, or None if it has ipykernel."""
    installed, reporter = _installed_versions(runtime, lock), runtime.reporter
    if "ipykernel" in installed:
        return None
    with Solvers(Client(runtime.settings, reporter)) as solvers:
        uv, files = solvers.uv, solvers.files
        held = tuple(uv.pin_installed(name, str(version)) for name, version in installed.items())
        problem = Problem(lock.python, ("ipykernel",), held, wheels_only=(EVERY_PROJECT,))
        solution = _solve(uv, problem, lock)
    chosen = (solution[name] for name in sorted(solution.keys() - installed))
    plan = LayerPlan("wheel", tuple(files.locked(x.file) for x in chosen if x.file))
    return package_layers([plan], lock.python, runtime.store, reporter)[0]


def _installed_versions(runtime: Runtime, lock: Lock) -> dict[str, Version]:
    """Asks the image's pip, as a lock lacks conda's Python names and what `run:` added."""
    pip = (places.interpreter(lock.python), "-m", "pip", "--disable-pip-version-check")
    listed = runtime.capture(RunRequest((*pip, "list", "--format=json")), _LISTING_SECONDS)
    if listed.exit_code != 0:
        raise StackbuildError(
            "no-kernel",
            f"pip cannot list the packages of {lock.name}: {listed.stderr.strip()[-500:]}",
            f"See what `stackbuild test {lock.name}` says.",
        )
    return {
        canonicalize_name(entry["name"]): _version(entry["version"])
        for entry in json.loads(listed.stdout)
    }


def _solve(uv: Uv, problem: Problem, lock: Lock) -> Solution:
    """Prefers the lock's own date, as a new matplotlib-inline breaks on an old matplotlib."""
    if lock.as_of:
        period = max(date.fromisoformat(lock.as_of), _EARLIEST_PERIOD)
        try:
            return uv.solve(replace(problem, as_of=period))
        except StackbuildError as error:
            if error.code not in ("conflict", "no-upload-dates"):
                raise
    try:
        return uv.solve(problem)
    except ConflictError as conflict:
        raise StackbuildError(
            "no-kernel",
            f"No ipykernel fits the packages of {lock.name}. {conflict.message}",
            "Add ipykernel to the recipe's `pip:`, so that they are chosen together.",
        ) from None


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:  # An old pip lists these. The name must still count as taken.
        return Version("0")
