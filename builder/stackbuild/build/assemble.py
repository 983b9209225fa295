"""Lock in, image out."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from stackbuild.archives.streams import chunks_of
from stackbuild.archives.tar_writer import MTIME, LayerWriter
from stackbuild.base.errors import InputError
from stackbuild.base.progress import Reporter
from stackbuild.base.units import format_size
from stackbuild.build.bytecode import Compiler
from stackbuild.build.image_config import image_env, standard_labels
from stackbuild.build.layer_cache import layer_key, recall, remember, write_layer
from stackbuild.build.packages.layers import Ready, package_layers
from stackbuild.build.packages.plan import (
    BuiltLayer,
    LayerPlan,
    check_room,
    follow_links,
    has_clash,
    plan_layers,
    settle_collisions,
)
from stackbuild.build.reuse import LayerSources, ReusedLayer, layer_list, read_files
from stackbuild.build.stack_files import stack_files, stack_links
from stackbuild.build.variables import ACTIVATION_SCRIPT, plain_exports
from stackbuild.model import places
from stackbuild.model.image import Image, Layer
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.net.downloads import Downloads
from stackbuild.store.store import Store

_CREATED = datetime.fromtimestamp(MTIME, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
_LINK_SCRIPT = re.compile(rf"{places.PREFIX}/bin/\.(.+)-post-link\.sh")
_SCRIPT_ONLY_PRINTS_A_LICENCE = ("cudatoolkit", "cudnn")

_Built = dict[LayerPlan, BuiltLayer]
_Loans = dict[LayerPlan, ReusedLayer]


class Assembler:
    def __init__(
        self, store: Store, downloads: Downloads, reporter: Reporter, *, unpack: bool = False
    ) -> None:
        """`unpack` readies each new layer for the sandbox, in the pass that makes it."""
        self._unpack = unpack
        self._store = store
        self._downloads = downloads
        self._reporter = reporter

    def image(
        self,
        lock: Lock,
        *,
        name: str | None = None,
        recipe: str | None = None,
        labels: Mapping[str, str] | None = None,
        reuse_from: Sequence[Image] = (),
    ) -> Image:
        """Assembles the image, and stores it under `name` or else the lock's name.

        `recipe` is the text to carry, and `lenders` are trusted with this image alone.
        """
        if lock.run:
            raise InputError(
                "needs-docker",
                f"{lock.name} has `run:` steps, and the assembler runs nothing.",
                "Build it with `--with docker`, or use `stackbuild render`.",
            )
        compiler = Compiler(lock.python, self._store, self._reporter)
        with self._reporter.stage("layers"):
            lending = LayerSources(self._store, reuse_from, self._reporter)
            built, loans = self._settled(lock, lending, compiler)
            bytecode = _bytecode(built, loans, compiler)

        layers = {plan.label: layer.layer for plan, layer in built.items()}
        layers |= {f"bytecode of {plan.label}": layer for plan, layer in bytecode.items()}
        if wheels := [wheel for wheel in lock.wheels if wheel.source == "local"]:
            layers["local wheels"] = self._wheels(wheels)
        exported = plain_exports(self._activation_scripts(built))
        files = stack_files(lock, exported)
        files |= {places.RECIPE: recipe.encode()} if recipe else {}
        files[places.LAYER_LIST] = layer_list(built, bytecode, lock.python)
        links = dict(stack_links(lock, _installed(built.values())))
        check_room([*files, *links], built)
        layers["settings, links and the lock"] = self._finish(files, links.items())
        config = _config(lock, image_env(lock, exported), labels or {}, steps=layers)
        return self._store.save(name or lock.name, config, list(layers.values()))

    def base_layer(self, lock: Lock) -> Layer:
        return self._packages(lock, [LayerPlan("debian", lock.base)])[0].layer

    def sandbox_layer(self, lock: Lock) -> Layer:
        return self._packages(lock, [LayerPlan("conda", lock.sandbox)])[0].layer

    def _settled(
        self, lock: Lock, lenders: LayerSources, compiler: Compiler
    ) -> tuple[_Built, _Loans]:
        plans = plan_layers(lock)
        built, loans = self._made_or_lent(lock, plans, lenders, compiler.start_on)
        if loans and has_clash(built):  # An image's list of layers does not say where links point.
            lenders = LayerSources(self._store, (), self._reporter)
            built, loans = self._made_or_lent(lock, plans, lenders)
        # Files that move may meet another link, so this repeats until nothing more moves.
        while (followed := follow_links(lock, built)) != plans:
            plans = followed
            built, loans = self._made_or_lent(lock, plans, lenders)
        settled, collisions = settle_collisions(lock, plans, list(built.values()))
        if settled != plans:
            built, loans = self._made_or_lent(lock, settled, lenders)
        for warning in (*collisions, *_skipped_scripts(_installed(built.values()))):
            self._reporter.warn(warning)
        if names := sorted({loan.lender for loan in loans.values()}):
            size = sum(loan.built.layer.size for loan in loans.values())
            self._reporter.note(f"Reusing {format_size(size)} of {' and '.join(names)}")
        return built, loans

    def _made_or_lent(
        self,
        lock: Lock,
        plans: Sequence[LayerPlan],
        lenders: LayerSources,
        ready: Ready | None = None,
    ) -> tuple[_Built, _Loans]:
        new = [plan for plan in plans if not all(map(self._downloads.has, plan.files))]
        loans = {plan: loan for plan in new if (loan := lenders.loan(plan, lock.python))}
        own = [plan for plan in plans if plan not in loans]
        made = dict(zip(own, self._packages(lock, own, ready), strict=True))
        return {plan: made.get(plan) or loans[plan].built for plan in plans}, loans

    def _packages(
        self, lock: Lock, plans: Sequence[LayerPlan], ready: Ready | None = None
    ) -> list[BuiltLayer]:
        return package_layers(
            plans,
            lock.python,
            self._store,
            self._downloads,
            self._reporter,
            unpack=self._unpack,
            ready=ready,
        )

    def _activation_scripts(self, built: _Built) -> list[str]:
        scripts: dict[str, bytes] = {}
        for layer in built.values():
            scripts |= read_files(self._store, layer, ACTIVATION_SCRIPT)
        return [scripts[name].decode(errors="replace") for name in sorted(scripts)]

    def _wheels(self, wheels: Sequence[LockedFile]) -> Layer:
        """No index serves these, and a recipe that extends the image needs them."""

        def fill(writer: LayerWriter) -> None:
            for wheel in wheels:
                with self._downloads.get(wheel).open("rb") as file:
                    writer.file(f"{places.WHEELS}/{wheel.filename}", wheel.size, chunks_of(file))

        key = layer_key("local wheels", [(wheel.filename, wheel.sha256) for wheel in wheels])
        if not (built := recall(self._store, key)):
            built = write_layer(self._store, fill, lambda byte_count: None)
            remember(self._store, key, built)
        return built.layer

    def _finish(self, files: dict[str, bytes], links: Iterable[tuple[str, str]]) -> Layer:
        def fill(writer: LayerWriter) -> None:
            for path, content in files.items():
                writer.small_file(path, content)
            for path, target in links:
                writer.symlink(path, target)

        return write_layer(self._store, fill, lambda byte_count: None).layer


def _bytecode(built: _Built, loans: _Loans, compiler: Compiler) -> dict[LayerPlan, Layer]:
    own = {plan: layer for plan, layer in built.items() if plan not in loans}
    found = {plan: loan.bytecode for plan, loan in loans.items()} | compiler.layers(own)
    return {plan: layer for plan in built if (layer := found.get(plan))}


def _installed(built: Iterable[BuiltLayer]) -> list[str]:
    return [path for layer in built for path in layer.listing]


def _config(
    lock: Lock, env: Mapping[str, str], labels: Mapping[str, str], steps: Iterable[str]
) -> dict[str, Any]:
    return {
        "architecture": "amd64",
        "os": "linux",
        "config": {
            "Env": [f"{name}={value}" for name, value in env.items()],
            "Entrypoint": ["/bin/bash", places.ENTRYPOINT],
            "Cmd": ["/bin/bash"],
            "Labels": {**standard_labels(lock), **labels},
        },
        "created": _CREATED,
        "history": [{"created": _CREATED, "created_by": f"stackbuild: {x}"} for x in steps],
    }


def _skipped_scripts(installed: Iterable[str]) -> Iterator[str]:
    for path in installed:
        script = _LINK_SCRIPT.fullmatch(path)
        if script and script[1] not in _SCRIPT_ONLY_PRINTS_A_LICENCE:
            yield (
                f"{script[1]} has a post-link script, which the assembler does not run. "
                "If the package misbehaves, build with `--with docker`."
            )
