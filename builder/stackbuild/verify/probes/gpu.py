"""Checks that the framework computes on the GPU. It runs only on a GPU that suits it."""

import os
from functools import partial
from typing import Any, List

from . import loaded
from .framework import COMPUTATIONS, FrameworkProbe, import_framework
from .harness import Checks, Expected, FailedError

COMPUTE_CHECKS = {name: "gpu " + name for name in COMPUTATIONS}
CHECKS = ("gpu", *COMPUTE_CHECKS.values(), "gpu speed", "gpu libraries")


def checks(expected: Expected) -> Checks:
    # Frameworks set up every GPU that they see, and only the first is known to suit the stack.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["CUDA_VISIBLE_DEVICES"] = first
    # The speed check needs the CPU too, which JAX_PLATFORMS=cuda would hide.
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms:
        os.environ["JAX_PLATFORMS"] = platforms + ",cpu"
    probe = _GpuProbe(expected)
    computations = [partial(probe.compute, name, "GPU") for name in COMPUTATIONS]
    functions: List[Any] = [probe.find_gpu, *computations, probe.speed, probe.libraries]
    return list(zip(CHECKS, functions))  # noqa: B905 (Python 3.6 has no `strict`)


class _GpuProbe(FrameworkProbe):
    _not_ready = "did not reach the GPU"

    def find_gpu(self) -> str:
        module = import_framework(self._name)
        if self._expected["cuda"] is None and hasattr(module, "preload"):
            module.preload()
        try:
            name = module.gpu_name()
        except Exception as error:
            raise FailedError(
                f"the driver offers a GPU, but {self._name} does not see it: {str(error).strip()}"
            ) from None
        self._module = module
        return f"{self._name} sees {name}"

    def speed(self) -> str:
        module = self._framework()
        from .reference import TIMED_SHAPES, time_matmul

        cpu, gpu = (time_matmul(module.timed_matmul, device) for device in (module.CPU, module.GPU))
        shapes = " by ".join(f"{rows}x{columns}" for rows, columns in TIMED_SHAPES)
        return f"{shapes}: CPU {cpu * 1000:.1f} ms, GPU {gpu * 1000:.1f} ms ({cpu / gpu:.1f}x)"

    def libraries(self) -> str:
        return loaded.versions(self._expected, getattr(self._framework(), "own_versions", None))
