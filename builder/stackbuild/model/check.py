"""What is asked of a smoke test, and the result of one check."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    """What was found, what went wrong, or why the check could not run."""


@dataclass(frozen=True)
class GpuWishes:
    gpus: str = "all"
    required: bool = False
    for_this_machine: bool = True
    """Otherwise a GPU or a driver that does not suit the stack is no fault of the stack."""
