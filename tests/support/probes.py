"""Stand-ins for what the smoke test meets in a stack: a framework, CUDA's libraries, an audit."""

import shutil
import subprocess

from stackbuild.model import places
from stackbuild.verify import probe_data
from stackbuild.verify.audit.fatbin import Targets
from stackbuild.verify.audit.report import Audit
from stackbuild.verify.audit.verdict import GpuLibrary

_PARTS = [f"{area}_{use}" for area in ("ops", "cnn", "adv") for use in ("infer", "train")]
_LIBRARIES = {
    "libcudart.so.11.0": "int cudaRuntimeGetVersion(int *v) { *v = 11020; return 0; }",
    "libcudnn.so.8": "unsigned long cudnnGetVersion(void) { return 8100; }",
    "libcusolver.so.11": "",
    **{f"libcudnn_{part}.so.8": "" for part in _PARTS},
}
CUDA_11_2 = {
    "cuda": "11.2",
    "cudnn": "8.1",
    "libraries": ("libcudart.so.11.0", "libcusolver.so.11", "libcudnn.so.8"),
}
# Imports at once, and computes with numpy. A test appends what it wants to go wrong.
FRAMEWORK = """
import os, time
import numpy as np
from . import reference
from .harness import Result, SkippedError

reference.TIMED_SHAPES = ((100, 10), (10, 20))
VERSION, CPU, GPU = "2.8.4", "cpu", "gpu"
built_with_cuda = lambda: True
gpu_name = lambda: "a stand-in"
_by = lambda function: lambda *inputs: Result(function(*inputs[:-1]), inputs[-1])
matmul, convolution = _by(reference.matmul), _by(reference.convolution)
cholesky, training = _by(np.linalg.cholesky), _by(reference.training)
fft, compile = _by(lambda signals: abs(np.fft.rfft(signals))), _by(reference.fused)
compile_kernel = lambda capability: "a kernel for " + capability
timed_matmul = lambda left, right, device: lambda: Result(left[-1:] @ right, device)
"""


def cuda_libraries(scratch, folder=places.SYSTEM_LIBRARIES):
    """Files for `derived_image` that give the versions of CUDA_11_2."""
    output, files = scratch / "library.so", {}
    for soname, source in _LIBRARIES.items():
        command = ["gcc", "-shared", "-fPIC", "-nostdlib", "-xc", "-", "-o", output]
        subprocess.run(command, input=source, text=True, check=True)
        files[f"{folder}/{soname}"] = output.read_bytes()
    return files


def replace_probe(source, scratch, monkeypatch):
    probes = shutil.copytree(probe_data.PROBES, scratch / "probes")
    (probes / "with_tensorflow.py").write_text(source, encoding="utf-8")
    monkeypatch.setattr(probe_data, "PROBES", probes)


def judge_by(sass="75 80", ptx="80"):
    targets = Targets(frozenset(sass.split()), frozenset(ptx.split()))
    library = GpuLibrary("kernels.so", targets, "TensorFlow", targets)
    return Audit(1, [], [], {}, [library], "8.1", cpu_only=False).judge


def named(checks, status):
    return {check.name for check in checks if check.status == status}
