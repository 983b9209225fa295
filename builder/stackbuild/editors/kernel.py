"""Prepares a Jupyter kernel on the stack's Python, with its packages outside the image."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from stackbuild.model import places
from stackbuild.model.image import Layer
from stackbuild.runtime.protocol import Mount, Runtime
from stackbuild.runtime.sharing import MOUNT_ROOT

SCRIPTS = Mount(Path(__file__).resolve().with_name("inside"), f"{MOUNT_ROOT}/scripts")
_PACKAGES = f"{MOUNT_ROOT}/kernel"


@dataclass(frozen=True)
class Kernel:
    command: tuple[str, ...]
    """The command inside the stack, to which ipykernel's options are appended."""
    mounts: tuple[Mount, ...]


def prepare_kernel(runtime: Runtime) -> Kernel:
    lock = runtime.lock()

    def make_layer() -> Layer | None:
        from stackbuild.editors.install import kernel_layer  # The solver is slow to import.

        with runtime.reporter.stage("ipykernel"):
            return kernel_layer(runtime, lock)

    folder = runtime.store.kernel_path(runtime.image.name, lock)
    packages = runtime.mount_layer(folder, make_layer, _PACKAGES)
    script = f"{SCRIPTS.target}/start_kernel.py"
    return Kernel(
        (places.interpreter(lock.python), script, _PACKAGES + places.site_packages(lock.python)),
        (SCRIPTS, replace(packages, writable=True)),  # So that Python keeps its bytecode.
    )


def kernelspec(name: str, command: tuple[str, ...]) -> bytes:
    spec = {
        "argv": [*command, "-f", "{connection_file}"],
        "display_name": f"{name} (stackbuild)",
        "language": "python",
        "metadata": {"debugger": True, "stackbuild": {"stack": name}},
    }
    return json.dumps(spec, indent=2).encode()
