"""The machine that a stack is chosen for."""

from dataclasses import dataclass

from stackbuild.compat.drivers import Driver
from stackbuild.compat.gpus import Gpu


@dataclass(frozen=True)
class Host:
    gpus: tuple[Gpu, ...] = ()
    """Those that CUDA can use. With none, a stack is chosen for the CPU."""
    driver: Driver | None = None
    """None where it is unknown, or still to be installed."""
    notes: tuple[str, ...] = ()
    """Sentences on how this was found out, and on what could not be."""
