"""Builds the image of a locked stack, with the assembler or with Docker."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings

if TYPE_CHECKING:
    from stackbuild.app.stacks import Locked
    from stackbuild.model.image import Image
    from stackbuild.store.store import Store


def build_stack(locked: "Locked", settings: Settings, reporter: Reporter) -> "Image":
    """With the assembler. Nothing is tested."""
    from stackbuild.store.store import Store

    store = Store(settings)
    with store.in_use():
        return build_image(locked, None, {}, store, settings, reporter)


def build_image(
    locked: "Locked",
    builder: str | None,
    labels: dict[str, str],
    store: "Store",
    settings: Settings,
    reporter: Reporter,
    brought: Sequence[Path] = (),
) -> "Image":
    """Builds the image under its project's name, and makes its packages win over the home's."""
    from stackbuild.store import naming
    from stackbuild.store.home_packages import settle_home

    if locked.project:
        name = naming.claim(locked.project, store, reporter)
    else:
        name = locked.image.name if locked.image else locked.lock.name
    image = _built(locked, name, builder, labels, store, settings, reporter, brought)
    if locked.project and image is not locked.image:
        naming.mark_built(name, store)
    settle_home(store, image, reporter)
    return image


def _built(
    locked: "Locked",
    name: str,
    builder: str | None,
    labels: dict[str, str],
    store: "Store",
    settings: Settings,
    reporter: Reporter,
    brought: Sequence[Path],
) -> "Image":
    from stackbuild.app.stacks import downloads_for
    from stackbuild.build.assemble import Assembler
    from stackbuild.net.mirrors import load_mirrors

    lock, index, wheels, mirrors = locked.lock, locked.index, locked.wheels_folder, load_mirrors()
    downloads = downloads_for(locked, brought, settings, reporter)
    if locked.image and not (builder or labels or all(map(downloads.has, lock.packages))):
        reporter.note(f"Keeping {locked.image.name}, as building it again would take a download.")
        return locked.image
    assembler = Assembler(store, downloads, reporter, unpack=HOST_RUNS_STACKS and not builder)
    if not builder:
        return assembler.image(
            lock, name=name, recipe=locked.recipe, labels=labels, lenders=locked.lenders
        )

    from stackbuild.targets.docker.build import build_with_docker

    return build_with_docker(
        lock,
        store,
        assembler,
        reporter,
        name=name,
        mirrors=mirrors,
        index=index,
        wheels_folder=wheels,
        recipe=locked.recipe,
        labels=labels,
    )
