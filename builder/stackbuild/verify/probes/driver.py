"""Asks the driver what it offers. The check's detail is JSON, for `verify/gpu.py` to read."""

import ctypes
import json
import os
from typing import Any, Dict, Optional

from .cuda import dotted_cuda
from .harness import Checks, Expected, FailedError

CHECK = "gpu driver"
_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_CUDA = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_NVML = "nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"


def checks(expected: Expected) -> Checks:
    return [(CHECK, lambda: json.dumps(_offer()))]


def _offer() -> Dict[str, Any]:
    driver = ctypes.CDLL(_CUDA)

    def call(function: str, *arguments: Any) -> None:
        code = getattr(driver, function)(*arguments)
        if code != 0:
            raise FailedError(f"the driver answers {function} with error {code}")

    def number(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        call(function, ctypes.byref(answer), *arguments)
        return answer.value

    call("cuInit", 0)
    device, name = number("cuDeviceGet", 0), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    capability = [number("cuDeviceGetAttribute", each, device) for each in _CAPABILITY_ATTRIBUTES]
    return {
        "name": name.value.decode(errors="replace"),
        "capability": ".".join(map(str, capability)),
        "count": number("cuDeviceGetCount"),
        "cuda": dotted_cuda(number("cuDriverGetVersion")),
        "driver": _release(),
    }


def _release() -> Optional[str]:
    """Such as 535.129.03. Only the management library tells it, and CUDA works without that."""
    try:
        nvml = ctypes.CDLL(_NVML)
        start, ask = nvml.nvmlInit_v2, nvml.nvmlSystemGetDriverVersion
    except (OSError, AttributeError):
        return None
    version = ctypes.create_string_buffer(96)
    return version.value.decode() if start() == 0 and ask(version, len(version)) == 0 else None
