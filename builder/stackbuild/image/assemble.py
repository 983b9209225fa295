"""Lock in, image out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from stackbuild.errors import InputError
from stackbuild.image import finish, places
from stackbuild.image.bytecode import bytecode_layers
from stackbuild.image.layer_cache import write_layer
from stackbuild.image.model import Image, Layer
from stackbuild.image.packages import package_layers
from stackbuild.image.plan import BuiltLayer, LayerPlan, plan_layers, settle_collisions
from stackbuild.image.store import Store
from stackbuild.image.writer import MTIME, LayerWriter
from stackbuild.lock.model import Lock
from stackbuild.net.downloads import Downloads
from stackbuild.progress import Reporter

_CREATED = datetime.fromtimestamp(MTIME, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
_LINK_SCRIPT = re.compile(rf"{places.PREFIX}/bin/\.(.+)-post-link\.sh")
_SCRIPT_ONLY_PRINTS_A_LICENCE = ("cudatoolkit", "cudnn")


class Assembler:
    def __init__(self, store: Store, downloads: Downloads, reporter: Reporter) -> None:
        self._store = store
        self._downloads = downloads
        self._reporter = reporter

    def image(self, lock: Lock) -> Image:
        if lock.run:
            raise InputError(
                "needs-docker",
                f"{lock.name} has `run:` steps, and the assembler runs nothing.",
                "Build it with `--with docker`, or use `stackbuild render`.",
            )
        plans = plan_layers(lock)
        with self._reporter.stage("packages"):
            built = self._packages(lock, plans)
            settled, collisions = settle_collisions(lock, plans, built)
            if settled != plans:
                built = self._packages(lock, settled)
        installed = [path for layer in built for path in layer.listing]
        for warning in (*collisions, *_skipped_scripts(installed)):
            self._reporter.warn(warning)

        labelled = {plan.label: layer for plan, layer in zip(plans, built, strict=True)}
        with self._reporter.stage("bytecode"):
            labelled |= bytecode_layers(labelled, lock.python, self._store, self._reporter)
        labelled["settings, links and the lock"] = self._finish(lock, installed)
        layers = [layer.layer for layer in labelled.values()]
        return self._store.save(lock.name, _config(lock, labelled), layers)

    def base_layer(self, lock: Lock) -> Layer:
        return self._packages(lock, [LayerPlan("debian", lock.base)])[0].layer

    def sandbox_layer(self, lock: Lock) -> Layer:
        return self._packages(lock, [LayerPlan("conda", lock.sandbox)])[0].layer

    def _packages(self, lock: Lock, plans: Sequence[LayerPlan]) -> list[BuiltLayer]:
        return package_layers(plans, lock.python, self._store, self._downloads, self._reporter)

    def _finish(self, lock: Lock, installed: list[str]) -> BuiltLayer:
        def fill(writer: LayerWriter) -> None:
            for path, content in finish.stack_files(lock).items():
                writer.small_file(path, content)
            for path, target in finish.stack_links(lock, installed):
                writer.symlink(path, target)

        return write_layer(self._store, fill, lambda byte_count: None)


def _config(lock: Lock, labels: Iterable[str]) -> dict[str, Any]:
    return {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": [f"{name}={value}" for name, value in finish.image_env(lock).items()],
            "Cmd": ["/bin/bash"],
            "Labels": {"org.opencontainers.image.title": lock.name},
        },
        "created": _CREATED,
        "history": [{"created": _CREATED, "created_by": f"stackbuild: {x}"} for x in labels],
    }


def _skipped_scripts(installed: Iterable[str]) -> Iterator[str]:
    for path in installed:
        script = _LINK_SCRIPT.fullmatch(path)
        if script and script[1] not in _SCRIPT_ONLY_PRINTS_A_LICENCE:
            yield (
                f"{script[1]} has a post-link script, which the assembler does not run. "
                "If the package misbehaves, build with `--with docker`."
            )
