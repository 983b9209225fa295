"""Turns a build system into layers, which it shares with the stacks that have the same files."""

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
