"""Checks that the framework computes on the GPU. It runs only when the driver offers one."""

import os
from functools import partial
from typing import Any, Callable, List

from . import loaded
from .framework import COMPUTATIONS, compute, import_framework
from .harness import Checks, Expected, FailedError, SkippedError

CHECKS = ("gpu", *("gpu " + name for name in COMPUTATIONS), "gpu speed", "gpu libraries")


def checks(expected: Expected) -> Checks:
    # Frameworks set up every GPU that they see, and only the first is known to suit the stack.
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["CUDA_VISIBLE_DEVICES"] = first
    # The speed check needs the CPU too, which JAX_PLATFORMS=cuda would hide.
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms:
        os.environ["JAX_PLATFORMS"] = platforms + ",cpu"
    probe = _Probe(expected)
    computations = [partial(probe.compute, name) for name in COMPUTATIONS]
    functions: List[Callable[[], str]]
    functions = [probe.find_gpu, *computations, probe.speed, probe.libraries]
    return list(zip(CHECKS, functions))  # noqa: B905 (Python 3.6 has no `strict`)


class _Probe:
    def __init__(self, expected: Expected) -> None:
        self._expected = expected
        self._name = expected["framework"]
        self._module: Any = None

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

    def compute(self, name: str) -> str:
        return compute(self._framework(), name, self._framework().GPU)

    def speed(self) -> str:
        module = self._framework()
        from .reference import TIMED_SHAPES, time_matmul

        cpu, gpu = (time_matmul(module.timed_matmul, device) for device in (module.CPU, module.GPU))
        shapes = " by ".join(f"{rows}x{columns}" for rows, columns in TIMED_SHAPES)
        return f"{shapes}: CPU {cpu * 1000:.1f} ms, GPU {gpu * 1000:.1f} ms ({cpu / gpu:.1f}x)"

    def libraries(self) -> str:
        return loaded.versions(self._expected, getattr(self._framework(), "own_versions", None))

    def _framework(self) -> Any:
        if self._module is None:
            raise SkippedError(f"{self._name} did not reach the GPU")
        return self._module
