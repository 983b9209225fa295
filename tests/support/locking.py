"""A tiny framework on a loopback mirror, and a way to lock recipes against it."""

from dataclasses import replace
from datetime import date

from stackbuild.base.progress import Reporter
from stackbuild.base.settings import Settings
from stackbuild.model.stack import Stack
from stackbuild.net.client import Client
from stackbuild.recipe.read import read_recipe
from stackbuild.resolve.resolver import resolve
from stackbuild.resolve.solvers import Solvers
from support.builder import HostBuilder
from support.mirror import debian_base
from support.packages import conda, wheel

PERIOD = date(2021, 6, 30)
STACK = Stack(
    framework="tensorflow",
    distribution="frame-cpu",
    version="2.0",
    python="3.8",
    cuda=None,
    cudnn=None,
    as_of=PERIOD,
    conda=("python 3.8.*",),
    pip=("frame-cpu==2.0",),
    rivals=("frame",),
)


def conda_python(package, version, *, name=None, requires=(), **options):
    """A conda package that holds the Python distribution `name`."""
    name = name or package
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {need}\n" for need in requires)
    files = {f"lib/python3.8/site-packages/{name}-{version}.dist-info/METADATA": metadata}
    return conda(package, version, files, depends=["python"], **options)


def versions(files):
    return {file.name: file.version for file in files}


class Locker(Reporter):
    def __init__(self, mirror, folder, monkeypatch):
        self.folder = folder
        self.wheels_folder = folder / "demo.wheels"
        self.notes = []
        self.builder = HostBuilder()
        mirror.activate(monkeypatch)
        mirror.add(*debian_base(), conda("python", "3.8.1"), conda("bubblewrap"))
        mirror.add(
            conda("micromamba", extension=".tar.bz2"),
            wheel("frame-cpu", "2.0", depends=["array<2"]),
        )
        mirror.add(wheel("array", "1.4.2"))

    def note(self, message):
        self.notes.append(message)

    def __call__(self, text="", *, keep=(), name="demo", **changes):
        """`text` is the rest of the recipe, and `changes` are made to STACK."""
        path = self.folder / f"{name}.yaml"
        path.write_text(f"framework: tensorflow==2.8.*\n{text}\n", encoding="utf-8")
        settings = Settings(self.folder / "home", self.folder / "cache")
        recipe, stack = read_recipe(path), replace(STACK, **changes)
        with Solvers(Client(settings, self), stack.index, keep) as solvers:
            return resolve(recipe, stack, solvers, self.builder)
