"""Checks that the framework imports and computes the right numbers.

Each `with_FRAMEWORK.py` supplies VERSION, built_with_cuda(), gpus(), and the computations that
`reference.py` describes, with a last argument that says whether to use the GPU. It may add
own_versions(), the CUDA and cuDNN that it reports, and a function for each of its companions.
"""

import importlib
import importlib.util
from functools import partial
from typing import Any

from .harness import Checks, Expected, FailedError, SkippedError, require_version

COMPUTATIONS = ("matmul", "convolution", "training")


def checks(expected: Expected) -> Checks:
    probe = _Probe(expected)
    found: Checks = [("framework", probe.load)]
    if expected["cuda"]:
        found.append(("cuda build", probe.cuda_build))
    found += [(name, partial(probe.compute, name, False)) for name in COMPUTATIONS]
    found += [(name, partial(probe.companion, name)) for name in expected["companions"]]
    found.append(("gpu", probe.gpus))
    found += [("gpu " + name, partial(probe.compute, name, True)) for name in COMPUTATIONS]
    return found


class _Probe:
    def __init__(self, expected: Expected) -> None:
        self._expected = expected
        self._name = expected["framework"]
        self._module: Any = None
        self._why_not = f"{self._name} did not import"

    def load(self) -> str:
        module = f"{__package__}.with_{self._name}"
        if importlib.util.find_spec(module) is None:
            self._why_not = f"there is no probe for {self._name}"
            raise SkippedError(self._why_not)
        self._module = importlib.import_module(module)
        return require_version(self._name, self._module.VERSION, self._expected["version"])

    def cuda_build(self) -> str:
        if not self._framework().built_with_cuda():
            raise FailedError(f"this {self._name} was built for the CPU only")
        if not hasattr(self._module, "own_versions"):
            return f"{self._name} was built with CUDA"
        # Where CUDA is linked into the framework, this is the only way to learn its version.
        cuda, cudnn = self._module.own_versions()
        cuda = require_version("CUDA", cuda, self._expected["cuda"])
        cudnn = require_version("cuDNN", cudnn, self._expected["cudnn"])
        return f"{self._name} reports {cuda} and {cudnn}"

    def companion(self, name: str) -> str:
        if hasattr(self._framework(), name):
            return str(getattr(self._module, name)())
        return f"{name} {importlib.import_module(name).__version__} imports"

    def gpus(self) -> str:
        if not self._expected["cuda"]:
            raise SkippedError("this is a CPU stack")
        names = self._framework().gpus()
        if not names:
            raise SkippedError(f"{self._name} sees no GPU")
        return ", ".join(names)

    def compute(self, name: str, on_gpu: bool) -> str:
        if on_gpu:
            self.gpus()
        computation = getattr(self._framework(), name)
        # Not at the top: a broken numpy should fail a check, and not the whole probe.
        from .reference import compare

        return compare(name, lambda *inputs: computation(*inputs, on_gpu))

    def _framework(self) -> Any:
        if self._module is None:
            raise SkippedError(self._why_not)
        return self._module
