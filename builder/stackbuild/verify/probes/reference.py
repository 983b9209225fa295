"""Computes reference results in double precision with numpy, and compares a framework's."""

import time
from typing import Any, Callable, List, Sequence, Tuple

import numpy as np

from .harness import FailedError, Result

# The tolerance is relative to the largest expected value. From Ampere on, TF32 keeps 10 bits of
# each mantissa, which costs up to 1e-3 here. It stays on, as it will in the user's work.
TOLERANCE = 4e-3
TIMED_SHAPES = ((10000, 1000), (1000, 2000))
_TIMED_RUNS = 3


def matmul(left: Any, right: Any) -> Any:
    # einsum sums by itself, whereas `@` might call the very BLAS that is under test.
    return np.einsum("ij,jk->ik", left, right)


def convolution(images: Any, kernel: Any) -> Any:
    """Convolves with stride 1 and no padding. Images are NHWC, and the kernel is HWIO."""
    height = images.shape[1] - kernel.shape[0] + 1
    width = images.shape[2] - kernel.shape[1] + 1
    return sum(
        np.einsum("nhwi,io->nhwo", images[:, y : y + height, x : x + width], kernel[y, x])
        for y, x in np.ndindex(*kernel.shape[:2])
    )


def cholesky(matrix: Any) -> Any:
    """Returns the lower factor. It avoids numpy's routine, which calls the LAPACK under test."""
    lower = np.zeros_like(matrix)
    for j in range(len(matrix)):
        column = matrix[j:, j] - (lower[j:, :j] * lower[j, :j]).sum(axis=1)
        lower[j:, j] = column / np.sqrt(column[0])
    return lower


def training(inputs: Any, targets: Any, weights: Any, rate: float, steps: int) -> Any:
    """Returns the weights of a linear layer after gradient descent on the mean squared error."""
    for _ in range(steps):
        errors = matmul(inputs, weights) - targets
        weights = weights - rate * 2 * matmul(inputs.T, errors) / errors.size
    return weights


def fft(signals: Any) -> Any:
    """Returns the magnitudes of each row's real Fourier transform, from the definition."""
    length = signals.shape[1]
    turns = np.outer(np.arange(length), np.arange(length // 2 + 1)) / length
    return np.abs(matmul(signals, np.exp(-2j * np.pi * turns)))


def fused(left: Any, right: Any) -> Any:
    """Returns what a compiler can turn into one kernel."""
    return (np.sin(left) * right + left).sum(axis=1)


_CASES: Any = {
    "matmul": (matmul, [(96, 128), (128, 64)], (), "96x128 by 128x64"),
    "convolution": (convolution, [(2, 16, 12, 4), (3, 3, 4, 8)], (), "3x3 over 2x16x12x4"),
    "cholesky": (cholesky, [(64, 64)], (), "a 64x64 matrix"),
    "training": (training, [(32, 8), (32, 2), (8, 2)], (0.2, 5), "5 steps of gradient descent"),
    "fft": (fft, [(4, 64)], (), "4 signals of length 64"),
    "compile": (fused, [(32, 64), (32, 64)], (), "a fused sum over 32x64"),
}


def compare(name: str, compute: Callable[..., Result], device: str) -> str:
    reference, shapes, settings, description = _CASES[name]
    arrays = _random(shapes)
    if reference is cholesky:  # It needs a positive definite matrix.
        arrays = [matmul(a, a.T) + len(a) * np.eye(len(a), dtype=a.dtype) for a in arrays]
    expected = reference(*[array.astype(np.float64) for array in arrays], *settings)
    return _require(description, compute(*arrays, *settings, device), expected, device)


def time_matmul(prepare: Callable[..., Callable[[], Result]], device: str) -> float:
    """Returns the best time in seconds. Each run fetches a row, and so waits for the device."""
    left, right = _random(TIMED_SHAPES)
    expected = matmul(left[-1:].astype(np.float64), right.astype(np.float64))
    multiply, times = prepare(left, right, device), []
    for _ in range(1 + _TIMED_RUNS):
        started = time.perf_counter()
        result = multiply()
        times.append(time.perf_counter() - started)
        _require("the product's last row", result, expected, device)
    return min(times[1:])  # The first run loads and tunes kernels.


def _random(shapes: Sequence[Tuple[int, ...]]) -> List[Any]:
    random = np.random.RandomState(0)
    return [random.standard_normal(shape).astype(np.float32) for shape in shapes]


def _require(description: str, result: Result, expected: Any, device: str) -> str:
    if result.device != device:
        raise FailedError(f"{description}: it ran on {result.device}, and not on {device}")
    description += f" on {device}" + (f", through {result.through}" if result.through else "")
    found = np.asarray(result.values)
    if found.shape != expected.shape:
        raise FailedError(f"{description}: the shape is {found.shape}, not {expected.shape}")
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if np.isnan(error) or error > TOLERANCE:
        raise FailedError(f"{description}: off by {error:.1e}, and {TOLERANCE:.0e} is allowed")
    return f"{description}: within {error:.0e} of numpy"
