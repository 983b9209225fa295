"""Compile a layer's Python files into a layer of their own.

A stack's root is read-only, so without this every `import tensorflow` would compile it anew.
"""

import io
import posixpath
import subprocess
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from stackbuild.archives.tar_writer import LayerWriter
from stackbuild.base.errors import StackbuildError
from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.progress import Reporter
from stackbuild.base.workers import CORES, parallel_map, run_all
from stackbuild.build.layer_cache import layer_key, recall, remember, write_layer
from stackbuild.build.packages.plan import BuiltLayer, LayerPlan
from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.rootfs.unpack import unpack_layer
from stackbuild.store.store import Store

_LOADER = f"{places.SYSTEM_LIBRARIES}/ld-linux-x86-64.so.2"
_COMPILER = Path(__file__).with_name("inside") / "compile_sources.py"
_BATCH = 400
"""Sources for each process. Fixed, as what a process has compiled before shows in its output."""


class Compiler:
    """It gives no layers where the stack's Python cannot run."""

    def __init__(self, python: str, store: Store, reporter: Reporter) -> None:
        self._python = python
        self._store = store
        self._reporter = reporter
        self._offered: dict[LayerPlan, BuiltLayer] = {}
        self._taken: set[LayerPlan] = set()
        self._guard = threading.Lock()
        self._made: dict[str, Layer] = {}

    def start_on(self, plan: LayerPlan, layer: BuiltLayer) -> None:
        """Work ahead for `layers`, from any thread. Whoever brings Python compiles what waited."""
        with self._guard:
            self._offered[plan] = layer
            if not (tools := self._tools(self._offered)):
                return
            waiting = {x: built for x, built in self._offered.items() if x not in self._taken}
            self._taken.update(waiting)
        for job in waiting.items():
            self._layer(*job, *tools)

    def layers(self, built: Mapping[LayerPlan, BuiltLayer]) -> dict[LayerPlan, Layer]:
        if not (tools := self._tools(built)):
            return {}
        jobs = [partial(self._layer, *job, *tools) for job in built.items()]
        results = zip(built, run_all(jobs, CORES), strict=True)
        return {plan: layer for plan, layer in results if layer}

    def _tools(self, built: Mapping[LayerPlan, BuiltLayer]) -> tuple[Layer, Layer] | None:
        """The layers with libc and with Python."""
        base, prefix = (
            next((layer.layer for layer in built.values() if path in layer.listing), None)
            for path in (_LOADER, places.interpreter(self._python))
        )
        return (base, prefix) if HOST_RUNS_STACKS and base and prefix else None

    def _layer(
        self, plan: LayerPlan, built: BuiltLayer, base: Layer, prefix: Layer
    ) -> Layer | None:
        key = layer_key("bytecode", built.layer.diff_id, prefix.diff_id)
        if key not in self._made and (sources := _sources(built.listing, self._python)):
            if not (compiled := recall(self._store, key)):
                with self._reporter.task(f"compiling {plan.label}", None) as advance:
                    at = partial(unpack_layer, self._store)
                    folders = at(built.layer), at(base), at(prefix)
                    fill = partial(_fill, sources, self._python, *folders)
                    compiled = write_layer(self._store, fill, advance, unpack=True)
                remember(self._store, key, compiled)
            self._made[key] = compiled.layer
        return self._made.get(key)


def _sources(paths: Iterable[str], python: str) -> list[str]:
    """Not packages' own tests, which are many and which no program imports."""
    library = f"{places.PREFIX}/lib/python{python}/"
    modules = (path for path in paths if path.startswith(library) and path.endswith(".py"))
    return sorted(path for path in modules if path.isascii() and "/tests/" not in path)


def _fill(
    sources: list[str], python: str, layer: Path, base: Path, prefix: Path, writer: LayerWriter
) -> None:
    """`layer`, `base` and `prefix` are the unpacked layers with the sources, libc and Python."""
    sources = [path for path in sources if not (layer / path[1:]).is_symlink()]
    batches = [sources[start : start + _BATCH] for start in range(0, len(sources), _BATCH)]
    with closing(parallel_map(partial(_compile, python, layer, base, prefix), batches)) as results:
        for batch, answers in zip(batches, results, strict=True):
            for path in batch:
                if compiled := answers.read(int.from_bytes(answers.read(4), "little")):
                    writer.small_file(_cache_path(path, python), compiled)


def _compile(python: str, layer: Path, base: Path, prefix: Path, sources: list[str]) -> io.BytesIO:
    # Through the image's own loader, so that neither a sandbox nor the host's libc is needed.
    command: list[str | Path] = [
        *(base / _LOADER[1:], "--library-path", base / places.SYSTEM_LIBRARIES[1:]),
        *(prefix / places.interpreter(python)[1:], "-B", "-S", "-s", "-W", "ignore", _COMPILER),
    ]
    env = {"PYTHONHOME": str(prefix / places.PREFIX[1:]), "PYTHONHASHSEED": "0"}
    names = "".join(f"{path[1:]}\0" for path in sources).encode()
    run = subprocess.run(command, cwd=layer, env=env, input=names, capture_output=True, check=False)
    if run.returncode:
        complaint = run.stderr.decode(errors="replace").strip()
        raise StackbuildError(
            "python-does-not-run",
            f"The stack's Python stopped with status {run.returncode}: {complaint[-500:]}",
            "Check that memory is free, and that the store's disk allows running programs.",
        )
    return io.BytesIO(run.stdout)


def _cache_path(source: str, python: str) -> str:
    folder, name = posixpath.split(source)
    return f"{folder}/__pycache__/{name[:-3]}.cpython-{python.replace('.', '')}.pyc"
