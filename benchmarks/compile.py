"""Times compiling torch-scatter with `stackbuild lock`, and with `pip wheel` set up by hand.

Usage: python benchmarks/compile.py

It needs micromamba, and builds torch-2.1-cu121 in STACKBUILD_HOME. Both sides start with their
compilers and PyTorch installed, and compile the same files for one GPU.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import header, measure, row

from stackbuild.base.files import delete
from stackbuild.base.folders import CacheFolders
from stackbuild.base.settings import load_settings
from stackbuild.model import places
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.store.store import Store

PACKAGE = "torch-scatter==2.1.2"
RECIPE = "extends: torch-2.1-cu121\ngpus: [8.6]\npip: [{}]\n"
EXAMPLE = Path(__file__).parents[1] / "examples/cuda-extension"
BY_HAND = ("python=3.11", "pip", "setuptools<70", "wheel", "ninja", "gxx=11", "cuda-nvcc=12.1")
STACKBUILD = (sys.executable, "-m", "stackbuild")


def by_hand(folder, site):
    """Takes nvcc and gcc from conda-forge, and PyTorch from the stack's site-packages."""
    prefix, pytorch = folder / "by-hand", folder / "pytorch"
    create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *BY_HAND]
    subprocess.run(create, check=True)
    pytorch.mkdir()
    for entry in site.iterdir():
        if not entry.name.startswith(("setuptools", "pkg_resources", "pip", "wheel", "_distutils")):
            (pytorch / entry.name).symlink_to(entry)
    toolkit = prefix / "targets/x86_64-linux"
    headers = [toolkit / "include", *site.glob("nvidia/*/include")]
    env = {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PYTHONPATH": pytorch,
        "CUDA_HOME": prefix,
        "CPATH": ":".join(map(str, headers)),
        "LIBRARY_PATH": toolkit / "lib",
        "TORCH_CUDA_ARCH_LIST": "8.6+PTX",
        "FORCE_ONLY_CUDA": "1",
        "MAX_JOBS": os.cpu_count(),
    }
    pip = [prefix / "bin/python", "-m", "pip", "wheel", "--no-deps", "--no-cache-dir"]
    return measure([*pip, "--no-build-isolation", PACKAGE], env, folder)


def main(folder):
    store = Store(load_settings())
    # Another extension comes first, so that the toolchain is installed.
    (folder / "first.yaml").write_text(RECIPE.format(EXAMPLE))
    measure([*STACKBUILD, "build", "first.yaml", "--no-test"], cwd=folder)
    site = unpack_root(store, store.get("first").layers) / places.site_packages("3.11")[1:]
    for earlier in CacheFolders(store.settings.cache).compiled.glob("*/*/torch_scatter-*"):
        delete(earlier.parent)

    (folder / "scatter.yaml").write_text(RECIPE.format(PACKAGE))
    runs = {"pip wheel, by hand": by_hand(folder, site)}
    runs["stackbuild lock"] = measure([*STACKBUILD, "lock", "scatter.yaml"], cwd=folder)
    measure([*STACKBUILD, "build", "scatter.yaml"], cwd=folder)
    runs["build again"] = measure([*STACKBUILD, "build", "scatter.yaml", "--no-test"], cwd=folder)
    delete(folder / "scatter.wheels")
    runs["lock again, from the cache"] = measure([*STACKBUILD, "lock", "scatter.yaml"], cwd=folder)
    for name in ("first", "scatter"):
        measure([*STACKBUILD, "rm", name])

    header("", "seconds", "ratio")
    for name, run in runs.items():
        row(name, f"{run.seconds:.1f}", f"{run.seconds / runs['pip wheel, by hand'].seconds:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
