"""Turns a build system into layers, which it shares with the stacks that have the same files."""

import tarfile
from collections.abc import Iterator, Sequence

from stackbuild.archives.gzip_writer import END_OF_TAR
from stackbuild.archives.tar import read_tar
from stackbuild.base.progress import Reporter
from stackbuild.build.packages.layers import package_layers
from stackbuild.build.packages.plan import plan_layers
from stackbuild.model.image import Layer
from stackbuild.model.lock import Lock, LockedFile
from stackbuild.net.downloads import Downloads
from stackbuild.net.mirrors import load_mirrors
from stackbuild.resolve.wheel_builder import BuildSystem
from stackbuild.store.store import Store


def system_layers(system: BuildSystem, store: Store, reporter: Reporter) -> list[Layer]:
    """Returns the layers from the bottom up. The caller must have the store in use."""
    snapshot = system.debian_snapshot
    downloads = Downloads(store.settings, load_mirrors(), reporter, debian_snapshot=snapshot)
    plans = plan_layers(as_lock(system))
    built = package_layers(plans, system.python, store, downloads, reporter)
    return [layer.layer for layer in built]


def root_tar(store: Store, layers: Sequence[Layer]) -> Iterator[bytes]:
    """Yields the layers as one tar, in which the topmost entry for each path is kept."""
    seen = set()
    for layer in reversed(layers):
        with store.open_layer(layer) as stream:
            for member, content in read_tar(stream):
                if member.name not in seen:
                    seen.add(member.name)
                    yield member.tobuf()
                    yield from content
                    if padding := -member.size % tarfile.BLOCKSIZE:
                        yield bytes(padding)
    yield END_OF_TAR


def as_lock(system: BuildSystem) -> Lock:
    """Describes the system as a stack with no framework, for code that takes a lock."""
    return Lock(
        name="builder",
        recipe_fingerprint="",
        framework="",
        distribution="",
        version="",
        python=system.python,
        cuda=None,
        cudnn=None,
        as_of=None,
        libraries=(),
        constraints=(),
        debian_snapshot=system.debian_snapshot,
        base=system.base,
        debian=system.debian,
        conda=system.conda,
        wheels=(),
        sandbox=system.sandbox,
        micromamba=LockedFile("conda", "micromamba", "", "", 0, ""),
    )
