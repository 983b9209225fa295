"""JAX."""

import pkgutil
from typing import Any, List

import jax
import jaxlib

VERSION = jax.__version__


def built_with_cuda() -> bool:
    # CUDA is a plugin in recent releases. Before that it was in a variant of jaxlib.
    if any(module.name.startswith("jax_cuda") for module in pkgutil.iter_modules()):
        return True
    folders = [*jaxlib.__path__, *(folder + "/cuda" for folder in jaxlib.__path__)]
    kernels = {"_linalg", "_cuda_linalg", "cuda_lu_pivot_kernels", "cublas_kernels"}
    return any(module.name in kernels for module in pkgutil.iter_modules(folders))


def gpus() -> List[str]:
    return [device.device_kind for device in jax.devices() if device.platform != "cpu"]


def _put(array: Any, on_gpu: bool) -> Any:
    return jax.device_put(array, jax.devices("gpu" if on_gpu else "cpu")[0])


def matmul(left: Any, right: Any, on_gpu: bool) -> Any:
    return _put(left, on_gpu) @ _put(right, on_gpu)


def convolution(images: Any, kernel: Any, on_gpu: bool) -> Any:
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        _put(images, on_gpu), _put(kernel, on_gpu), (1, 1), "VALID", dimension_numbers=layouts
    )


def training(inputs: Any, targets: Any, weights: Any, rate: float, steps: int, on_gpu: bool) -> Any:
    inputs, targets, weights = (_put(array, on_gpu) for array in (inputs, targets, weights))
    gradient = jax.jit(jax.grad(lambda w: ((inputs @ w - targets) ** 2).mean()))
    for _ in range(steps):
        weights = weights - rate * gradient(weights)
    return weights
