"""Compiles a kernel with Triton 3, which can do so with no GPU or driver."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from .harness import FailedError

_WARP_SIZE = 32


def twice(values):  # type: ignore[no-untyped-def]  # Triton reads annotations as its own.
    places = values + tl.arange(0, 32)
    tl.store(places, tl.load(places) * 2)


def compile_kernel(capability: str) -> str:
    # Before 3.2, an argument goes by its position.
    by_name = [int(part) for part in triton.__version__.split(".")[:2]] >= [3, 2]
    signature: Any = {"values" if by_name else 0: "*fp32"}
    target = GPUTarget("cuda", int(capability.replace(".", "")), _WARP_SIZE)
    kernel = triton.compile(ASTSource(triton.jit(twice), signature), target=target)
    if not kernel.asm["cubin"].startswith(b"\x7fELF"):
        raise FailedError("Triton wrote no binary")
    return f"Triton {triton.__version__} compiles a kernel for capability {capability}"
