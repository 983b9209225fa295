"""Writes the kit. It needs Linux on x86-64, binutils and the package mirrors.

Usage: python -m gpu_check.prepare [FOLDER]

The kit holds a store with one minimal stack, whose single layer is also the Python that runs the
checks on the host. Beside it are the locked downloads of bubblewrap, and a copy of our code.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import click
from packaging.requirements import Requirement
from uv import find_uv_bin

from gpu_check.programs import IMAGE
from stackbuild.archives.tar_writer import LayerWriter, Sink
from stackbuild.base import toml
from stackbuild.base.errors import StackbuildError
from stackbuild.base.platforms import HOST_RUNS_STACKS
from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings, load_settings
from stackbuild.base.units import format_size
from stackbuild.build.assemble import Assembler
from stackbuild.model import places
from stackbuild.model.lock import Lock
from stackbuild.model.lock_json import read_lock
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.net.proxy import environment_for_programs
from stackbuild.rootfs.unpack import unpack_root
from stackbuild.store.store import Store

_PROJECT = Path(__file__).resolve().parents[1]
_LOCK = _PROJECT / "recipes/torch-2.16-cu132.lock.json"
_SOURCE = ("builder/stackbuild", "gpu_check", "recipes")
# The C library, and the shells and tools with which the sandbox starts a command.
_DEBIAN = {
    *("base-files", "base-passwd", "bash", "coreutils", "dash", "libacl1", "libattr1", "libc6"),
    *("libgcc-s1", "libgmp10", "libpcre2-8-0", "libselinux1", "libtinfo6"),
}
_CONDA = {
    *("bzip2", "libexpat", "libffi", "liblzma", "libmpdec", "libuuid", "libzlib", "openssl"),
    "python",
}
_ONLY_FOR_LOCKING = {"py-rattler", "pypi-simple", "uv"}
_UNUSED = re.compile(
    r"/(__pycache__|include|gconv|idlelib|ensurepip|config-3[^/]*|usr/share|var/lib/dpkg)(/|$)"
    r"|\.a$|/_(test|cffi\.)[^/]*\.so$"
)


@click.command()
@click.argument("kit", type=click.Path(path_type=Path), default=_PROJECT / "dist/gpu-check")
def main(kit: Path) -> None:
    """Write the GPU kit to KIT, by default dist/gpu-check."""
    if kit.exists() and not (kit / "layer").is_file():
        raise click.UsageError(f"{kit} exists and is not a kit. Name a new folder.")
    if not (HOST_RUNS_STACKS and shutil.which("strip")):
        raise click.ClickException("This needs Linux on x86-64, and `strip` from binutils.")
    with tempfile.TemporaryDirectory() as folder:
        try:
            _write_kit(Path(folder, "kit"), Path(folder))
        except StackbuildError as error:
            raise click.ClickException(f"{error.message}\n{error.hint}") from None
        if kit.exists():
            shutil.rmtree(kit)
        shutil.copytree(Path(folder, "kit"), kit)
    size = sum(path.stat().st_size for path in kit.rglob("*") if path.is_file())
    click.echo(f"Wrote {format_size(size)}. On the machine with the GPU, run: sh {kit / 'run'}")


def _write_kit(kit: Path, scratch: Path) -> None:
    lock, reporter, mirrors = _minimal_lock(), Reporter(), load_mirrors()
    downloads = Downloads(load_settings(), mirrors, reporter)
    workshop = Store(Settings(scratch / "store", scratch / "cache"))
    image = Assembler(workshop, downloads, reporter, unpack=True).image(lock)
    root = unpack_root(workshop, image.layers)
    python = next(file.version for file in lock.conda if file.name == "python")
    _install_libraries(python, scratch, root / places.site_packages(lock.python)[1:])
    # Debugging information is most of the size of Python and its modules.
    prefix = root / places.PREFIX[1:]
    programs = [prefix / "bin" / f"python{lock.python}", *prefix.rglob("*.cpython-*.so")]
    subprocess.run(["strip", "--strip-debug", *programs], check=True)

    settings = Settings(kit / "store", kit / "store/cache")
    store = Store(settings)
    layer = store.add_layer(lambda sink: _write_layer(root, sink))
    store.save(IMAGE, {key: image.config[key] for key in ("architecture", "os", "config")}, [layer])
    for file in lock.sandbox:
        Downloads(settings, mirrors, reporter).add_copy(file, downloads.get(file))
    (kit / "layer").write_text(str(store.blob_path(layer.digest).relative_to(kit)), "utf-8")
    shutil.copy(_PROJECT / "gpu_check/run", kit)
    for name in _SOURCE:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(_PROJECT / name, kit / "source" / name, ignore=ignore)
    shutil.copy(_PROJECT / "pyproject.toml", kit / "source")


def _minimal_lock() -> Lock:
    """Returns a catalogue lock, reduced to what Python needs in order to start."""
    lock = read_lock(_LOCK)
    return replace(
        lock,
        name=IMAGE,
        base=tuple(file for file in lock.base if file.name in _DEBIAN),
        debian=(),
        apt=(),
        conda=tuple(file for file in lock.conda if file.name in _CONDA),
        wheels=(),
    )


def _install_libraries(python: str, scratch: Path, site: Path) -> None:
    """Installs stackbuild's dependencies, at the versions that this environment has."""
    project = toml.loads((_PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [r for r in project["dependencies"] if Requirement(r).name not in _ONLY_FOR_LOCKING]
    pins = (f"{each.name}=={each.version}\n" for each in metadata.distributions())
    (scratch / "pins.txt").write_text("".join(pins), encoding="utf-8")
    options = (
        *(f"--target={site}", f"--constraints={scratch / 'pins.txt'}", "--only-binary=:all:"),
        *(f"--python={sys.executable}", f"--python-version={python}", "--link-mode=copy"),
        *("--python-platform=x86_64-manylinux_2_28", "--system-certs", "--no-config", "--quiet"),
    )
    env = environment_for_programs(scratch) | {"UV_DEFAULT_INDEX": load_mirrors().pypi[0]}
    if subprocess.call([find_uv_bin(), "pip", "install", *options, *wanted], env=env):
        raise click.ClickException("Cannot install stackbuild's dependencies for the kit.")


def _write_layer(root: Path, sink: Sink) -> None:
    writer = LayerWriter(sink, lambda byte_count: None)
    for path, name in _needed_files(root):
        if path.is_symlink():
            writer.symlink(name, str(path.readlink()))
        elif path.is_dir():
            writer.folder(name)
        else:
            writer.small_file(name, path.read_bytes(), path.stat().st_mode & 0o111 | 0o644)
    writer.close()


def _needed_files(root: Path) -> Iterator[tuple[Path, str]]:
    """Yields each file that the kit needs, and its path inside the stack."""
    for path in sorted(root.rglob("*")):
        if not _UNUSED.search(name := f"/{path.relative_to(root)}"):
            yield path, name


if __name__ == "__main__":
    main()
