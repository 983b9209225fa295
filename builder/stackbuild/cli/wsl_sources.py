"""What STACK|REF|FILE means, and what is known of it before anything is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stackbuild.base.errors import InputError
from stackbuild.base.files import is_file
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.image import Image
from stackbuild.model.lock import Lock
from stackbuild.store.store import Store

_RECIPES = (".yaml", ".yml")
_ARCHIVES = (".wsl", ".tar", ".gz", ".tgz")
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    name: str | None
    """The stack's. A registry tells it, and the lock, only with the image."""
    lock: Callable[[], Lock | None]
    image: Callable[[], Image]


def distro_file(text: str) -> Path | None:
    """By its name, or by its content where a browser has renamed it."""
    path = Path(text)
    if is_file(path) and path.suffix.lower() not in _RECIPES:
        with path.open("rb") as stream:
            is_archive = stream.read(len(_GZIP)) == _GZIP or path.suffix.lower() in _ARCHIVES
        return path if is_archive else None
    if path.suffix.lower() == ".wsl":
        hint = "Check the path. In a Linux shell, D:\\x.wsl is /mnt/d/x.wsl."
        raise InputError("file-unreadable", f"There is no file {text}.", hint)
    return None


def source_of(text: str, settings: Settings, reporter: Reporter, *, plain_http: bool) -> Source:
    from stackbuild.app.stacks import built_image
    from stackbuild.recipe.catalogue import locate, unknown_stack
    from stackbuild.targets.registry.reference import looks_like_reference, parse_reference

    store = Store(settings)
    if not is_file(text) and looks_like_reference(text):
        from stackbuild.cli.registry import pull_image

        parse_reference(text)
        return Source(
            None, lambda: None, lambda: pull_image(text, settings, reporter, plain_http=plain_http)
        )
    if not is_file(text) and (store.find(text) or store.find(text.lower())):
        image = built_image(text, store, reporter)
        return Source(image.name, lambda: store.lock_of(image), lambda: image)
    if recipe := locate(text, Path()):
        return _to_build(recipe, store, settings, reporter)
    raise unknown_stack(text, store.names())


def _to_build(recipe: Path, store: Store, settings: Settings, reporter: Reporter) -> Source:
    from stackbuild.app.stacks import locked_stack, recipe_of
    from stackbuild.cli.building import build_stack
    from stackbuild.store.naming import follow

    name = follow(recipe_of(str(recipe), store), store)
    locked = cache(lambda: locked_stack(str(recipe), settings, reporter))

    def image() -> Image:
        # One that is up to date may have been built with Docker, for its `run:` steps.
        built = store.find(name)
        if built and store.lock_of(built) == locked().lock:
            return built
        return build_stack(locked(), settings, reporter)

    return Source(name, lambda: locked().lock, image)
