"""Checks which CUDA and cuDNN libraries this process has loaded."""

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Callable, List, Optional, Tuple

from .cuda import cuda_version, cudnn_version
from .harness import Expected, FailedError, SkippedError

# The driver's libraries are left out, because they rightly come from the host.
_MAPPED = re.compile(
    r" (/.*/lib(?:cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|nvrtc|nvJitLink)[^/\n]*)$",
    re.MULTILINE,
)


def versions(expected: Expected, own_versions: Optional[Callable[[], Tuple[str, str]]]) -> str:
    is_stack, maps = expected["cuda"] is not None, Path("/proc/self/maps")
    if not maps.exists():
        raise SkippedError("only Linux lists the libraries that a process has loaded")
    paths = sorted(set(_MAPPED.findall(os.fsdecode(maps.read_bytes()))))
    foreign = [path for path in paths if not path.startswith(os.path.realpath(sys.prefix) + "/")]
    if foreign and is_stack:
        raise FailedError(f"loaded from outside the stack: {', '.join(foreign)}")
    cuda = [cuda_version(each, expected["cuda"]) for each in _opened(paths, "cudart")]
    cudnn = [cudnn_version(each, expected["cudnn"]) for each in _opened(paths, "cudnn")]
    name = expected["framework"]
    if own_versions:
        own_cuda, own_cudnn = own_versions()
        cuda = cuda or [f"CUDA {own_cuda} (linked into {name})"]
        cudnn = cudnn or [f"cuDNN {own_cudnn} (linked into {name})"]
    if not cudnn and any(soname.startswith("libcudnn.") for soname in expected["libraries"]):
        raise FailedError(f"{name} never loaded the stack's cuDNN")
    unknown = "{} of unknown version (no shared library)".format
    found = sorted({*(cuda or [unknown("CUDA")]), *(cudnn or [unknown("cuDNN")])})
    origin = f"no library came from outside the {'stack' if is_stack else 'environment'}"
    if foreign:
        folders = sorted({str(Path(path).parent) for path in foreign})
        origin = f"from outside the environment: {', '.join(folders)}"
    return f"{' and '.join(found)}; {origin}"


def _opened(paths: List[str], stem: str) -> List[ctypes.CDLL]:
    # A wheel's private copy has a hash in its name, as in libcudart-1b201d85.so.10.1.
    named = [path for path in paths if re.search(rf"/lib{stem}(-\w+)?\.so[^/]*$", path)]
    return [ctypes.CDLL(path, os.RTLD_NOLOAD) for path in named]
