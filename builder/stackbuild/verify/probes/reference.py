"""The computations that a framework must get right, worked out in double precision by numpy."""

from typing import Any, Callable

import numpy as np

from .harness import FailedError

# As a share of the largest expected value. Recent GPUs multiply with 10 bits of mantissa.
TOLERANCE = 2e-3


def matmul(left: Any, right: Any) -> Any:
    # einsum sums by itself, whereas `@` might call the very BLAS that is under test.
    return np.einsum("ij,jk->ik", left, right)


def convolution(images: Any, kernel: Any) -> Any:
    """Stride 1 and no padding. Images are NHWC, and the kernel is HWIO."""
    height = images.shape[1] - kernel.shape[0] + 1
    width = images.shape[2] - kernel.shape[1] + 1
    return sum(
        np.einsum("nhwi,io->nhwo", images[:, y : y + height, x : x + width], kernel[y, x])
        for y, x in np.ndindex(*kernel.shape[:2])
    )


def training(inputs: Any, targets: Any, weights: Any, rate: float, steps: int) -> Any:
    """The weights of a linear layer after gradient descent on the mean squared error."""
    for _ in range(steps):
        errors = matmul(inputs, weights) - targets
        weights = weights - rate * 2 * matmul(inputs.T, errors) / errors.size
    return weights


_CASES: Any = {
    "matmul": (matmul, [(96, 128), (128, 64)], (), "96x128 by 128x64"),
    "convolution": (convolution, [(2, 16, 12, 4), (3, 3, 4, 8)], (), "3x3 over 2x16x12x4"),
    "training": (training, [(32, 8), (32, 2), (8, 2)], (0.2, 5), "5 steps of gradient descent"),
}


def compare(name: str, compute: Callable[..., Any]) -> str:
    reference, shapes, settings, description = _CASES[name]
    random = np.random.RandomState(0)
    arrays = [random.standard_normal(shape).astype(np.float32) for shape in shapes]
    expected = reference(*[array.astype(np.float64) for array in arrays], *settings)
    found = np.asarray(compute(*arrays, *settings))
    if found.shape != expected.shape:
        raise FailedError(f"{description}: the shape is {found.shape}, not {expected.shape}")
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if np.isnan(error) or error > TOLERANCE:
        raise FailedError(f"{description}: off by {error:.1e}, and {TOLERANCE:.0e} is allowed")
    return f"{description}: within {error:.0e} of numpy"
