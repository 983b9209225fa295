"""Finding a stack's distro, and asking it what it holds."""

import re
from pathlib import PurePosixPath

from stackbuild.base.errors import StackbuildError
from stackbuild.base.progress import Reporter
from stackbuild.build.image_config import image_env
from stackbuild.model import places
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import lock_from_json
from stackbuild.runtime.gpus import WSL_LIBRARIES
from stackbuild.store.store import Store
from stackbuild.targets.wsl.exe import START_SECONDS, Wsl, find_wsl
from stackbuild.targets.wsl.marker import Marker, marker_from_json
from stackbuild.targets.wsl.places import MARKER
from stackbuild.targets.wsl.records import installed
from stackbuild.targets.wsl.runtime.commands import InWsl
from stackbuild.targets.wsl.runtime.plan import Account

# One question, as each costs a start of wsl.exe. The answers end in NUL.
_DESCRIBE = f"""printf '%s\\0' "$(id -u)" "$HOME" "$(ls /{WSL_LIBRARIES}/libcuda.so.1)"
cat {MARKER} && printf '\\0' && cat {places.LOCK}"""


def open_wsl(store: Store, image: Image, reporter: Reporter) -> InWsl:
    opened = open_distro(image.name, store, reporter)
    if opened is None or opened.image.name != image.name:
        raise not_installed(image.name)
    return opened


def open_distro(name: str, store: Store, reporter: Reporter) -> InWsl | None:
    """By its own name or its stack's. The store need not hold its image, nor know of it."""
    distro, wsl = _distro_for(name, store), find_wsl()
    if not (answer := _describe(wsl, distro)):
        return None
    uid, home, driver, marker_text, lock_text = answer.split("\0")
    marker, lock = marker_from_json(marker_text), lock_from_json(lock_text, f"distro {distro}")
    image = store.find(marker.name)
    if not marker.digest:
        update = update_hint(marker.name, distro)
        raise StackbuildError("no-wsl", f"An update of {distro} was left half done.", update)
    if not image or image.digest != marker.digest:
        image = _without_layers(marker, lock)
    account = Account(distro, int(uid), PurePosixPath(home))
    return InWsl(store, image, reporter, wsl, account, lock, has_driver=bool(driver))


def not_installed(stack: str) -> StackbuildError:
    return StackbuildError(
        "no-wsl",
        f"{stack} is not installed as a WSL distro.",
        f"Install it with `stackbuild wsl install {stack}`.",
    )


def update_hint(stack: str, distro: str) -> str:
    """Returns the sentence that tells how to bring a distro up to date."""
    name = "" if distro == stack else f" --name {distro}"
    return f"Run `stackbuild wsl update {stack}{name}`."


def _distro_for(name: str, store: Store) -> str:
    """Returns the distro of that name, or else one that holds the stack, its latest build first."""
    holders = [one for one in installed(store.settings) if one.stack == name.lower()]
    if not holders or any(one.name.lower() == name.lower() for one in holders):
        return name
    image = store.find(name.lower())
    return next((x for x in holders if image and x.digest == image.digest), holders[0]).name


def _describe(wsl: Wsl, distro: str) -> str | None:
    """None if there is no such distro, or it is not one of ours."""
    if not re.fullmatch(r"[A-Za-z0-9._-]+", distro):
        return None
    try:
        answer = wsl.run(wsl.argv(distro, ("/bin/sh", "-c", _DESCRIBE), cwd="/"), START_SECONDS)
        if failure := wsl.failure(answer.returncode, answer.stdout, name=distro):
            raise failure
    except StackbuildError as error:
        if error.code == "no-distro":
            return None
        raise StackbuildError("no-wsl", error.message, error.hint) from None
    return None if answer.returncode else answer.stdout.decode(errors="replace")


def _without_layers(marker: Marker, lock: Lock) -> Image:
    variables = [f"{name}={value}" for name, value in image_env(lock).items()]
    return Image(marker.name, marker.digest, "", {"config": {"Env": variables}}, ())
