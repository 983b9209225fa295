"""A Jupyter kernel on the stack's Python. What it lacks for that is kept in a side folder."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from stackbuild.files import made_once
from stackbuild.image import places
from stackbuild.image.model import Image
from stackbuild.image.store import Store
from stackbuild.lock.file import lock_to_json
from stackbuild.progress import Reporter
from stackbuild.runtime.protocol import Mount, Runtime
from stackbuild.runtime.sharing import OURS
from stackbuild.settings import Settings

SCRIPTS = Mount(Path(__file__).resolve().with_name("inside"), f"{OURS}/scripts")
_PACKAGES = f"{OURS}/kernel"


@dataclass(frozen=True)
class Kernel:
    command: tuple[str, ...]
    """Inside the stack. ipykernel's options follow."""
    mounts: tuple[Mount, ...]


def kernel_for(
    store: Store, image: Image, runtime: Runtime, settings: Settings, reporter: Reporter
) -> Kernel:
    lock = store.lock_of(image)

    def fill(folder: Path) -> None:
        from stackbuild.editors import install
        from stackbuild.image.plan import LayerPlan

        with reporter.stage("ipykernel"):
            installed = install.installed_in(runtime, lock)
            if wheels := install.kernel_wheels(lock, installed, settings, reporter):
                install.unpack(LayerPlan("wheel", wheels), lock.python, folder, settings, reporter)

    key = hashlib.sha256(lock_to_json(lock).encode()).hexdigest()[:16]
    folder = made_once(store.stack_folder(image.name) / "kernels" / key, fill)
    script = f"{SCRIPTS.target}/start_kernel.py"
    return Kernel(
        (places.interpreter(lock.python), script, _PACKAGES + places.site_packages(lock.python)),
        # Writable, so that Python keeps its bytecode.
        (SCRIPTS, Mount(folder, _PACKAGES, writable=True)),
    )


def kernelspec(name: str, command: tuple[str, ...]) -> bytes:
    spec = {
        "argv": [*command, "-f", "{connection_file}"],
        "display_name": f"{name} (stackbuild)",
        "language": "python",
        "metadata": {"debugger": True, "stackbuild": {"stack": name}},
    }
    return json.dumps(spec, indent=2).encode()
