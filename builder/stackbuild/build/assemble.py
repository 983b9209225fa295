"""Assembles an image from a lock, without running any package's code."""

from collections.abc import Iterator, Mapping, Sequence

from stackbuild.archives.streams import chunks_of
from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.base.errors import InputError
from stackbuild.build import layer_cache
from stackbuild.build.bytecode import BytecodeCompiler
from stackbuild.build.image_config import image_config
from stackbuild.build.packages.conflicts import check_free
from stackbuild.build.packages.installer import PackageInstaller
from stackbuild.build.packages.plan import BuiltLayers, LayerPlan
from stackbuild.build.reuse import LayerSources, layer_list, read_files
from stackbuild.build.stack_files import stack_files, stack_links
from stackbuild.build.variables import ACTIVATION_SCRIPT, plain_exports
from stackbuild.model import places
from stackbuild.model.image import Image, Layer
from stackbuild.model.lock import Lock

LabelledLayers = Iterator[tuple[str, Layer]]
"""What a producer yields: each of its layers, with a label for the image's history."""


class Assembler(PackageInstaller):
    """Installs a lock's packages, and adds the other layers that make them an image."""

    def image(
        self,
        lock: Lock,
        *,
        name: str | None = None,
        recipe: str | None = None,
        labels: Mapping[str, str] | None = None,
        reuse_from: Sequence[Image] = (),
    ) -> Image:
        """Assembles the image, embeds the `recipe` text, and stores it under `name`."""
        if lock.run:
            raise InputError(
                "needs-docker",
                f"{lock.name} has `run:` steps, and the assembler runs nothing.",
                "Build it with `--with docker`, or use `stackbuild render`.",
            )
        sources = LayerSources(self.store, reuse_from, self.reporter)
        compiler = BytecodeCompiler(lock.python, self.store, self.reporter)
        with self.reporter.stage("layers"):
            packages, reused = self.install(lock, sources, on_ready=compiler.compile_early)
            bytecode = compiler.compile(packages, reused)
        exported = self._conda_exports(packages)

        # One line for each layer producer, from the bottom of the image up.
        layers = [
            *((plan.label, built.layer) for plan, built in packages.items()),
            *((f"bytecode of {plan.label}", layer) for plan, layer in bytecode.items()),
            *self._local_wheels(lock),
            *self._stack_files(lock, recipe, exported, packages, bytecode),
        ]
        config = image_config(lock, exported, labels or {}, [label for label, _ in layers])
        return self.store.save(name or lock.name, config, [layer for _, layer in layers])

    def base_layer(self, lock: Lock) -> Layer:
        return self.layers([LayerPlan("debian", lock.base)], lock.python)[0]

    def _local_wheels(self, lock: Lock) -> LabelledLayers:
        """Embeds the wheels that no index serves, which a recipe that extends the image needs."""
        wheels = [wheel for wheel in lock.wheels if wheel.source == "local"]

        def fill(writer: LayerWriter) -> None:
            for wheel in wheels:
                with self.downloads.get(wheel).open("rb") as file:
                    writer.file(f"{places.WHEELS}/{wheel.filename}", wheel.size, chunks_of(file))

        if wheels:
            key = layer_cache.key("local wheels", [(x.filename, x.sha256) for x in wheels])
            if not (built := layer_cache.get(self.store, key)):
                built = layer_cache.write_layer(self.store, fill)
                layer_cache.put(self.store, key, built)
            yield "local wheels", built.layer

    def _stack_files(
        self,
        lock: Lock,
        recipe: str | None,
        exported: Mapping[str, str],
        packages: BuiltLayers,
        bytecode: Mapping[LayerPlan, Layer],
    ) -> LabelledLayers:
        """Adds stackbuild's own files. They go on top, where readers look for the lock."""
        files = stack_files(lock, exported)
        files |= {places.RECIPE: recipe.encode()} if recipe else {}
        files[places.LAYER_LIST] = layer_list(packages, bytecode, lock.python)
        links = dict(stack_links(lock, (x for built in packages.values() for x in built.listing)))
        check_free([*files, *links], packages)

        def fill(writer: LayerWriter) -> None:
            for path, content in files.items():
                writer.small_file(path, content)
            for path, target in links.items():
                writer.symlink(path, target)

        yield "settings, links and the lock", layer_cache.write_layer(self.store, fill).layer

    def _conda_exports(self, packages: BuiltLayers) -> dict[str, str]:
        scripts: dict[str, bytes] = {}
        for built in packages.values():
            scripts |= read_files(self.store, built, ACTIVATION_SCRIPT)
        return plain_exports(scripts[name].decode(errors="replace") for name in sorted(scripts))
