"""The computations in ONNX Runtime. Models are encoded here, since `onnx` may be absent."""

import json
from pathlib import Path
from typing import Any, Callable, Dict, Sequence, Union

import numpy as np
import onnxruntime

from .harness import FailedError, Result, SkippedError

VERSION = onnxruntime.__version__
CPU, GPU = "CPUExecutionProvider", "CUDAExecutionProvider"

_FLOAT, _INT64 = 1, 7


def built_with_cuda() -> bool:
    return GPU in onnxruntime.get_available_providers()


def preload() -> None:
    """Loads CUDA from NVIDIA's wheels, as programs are told to do from 1.21 on."""
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


def gpu_name() -> str:
    # The provider is listed whether or not it can start.
    _session(_binary_model(b"MatMul"), GPU, onnxruntime.SessionOptions())
    return f"the GPU through {GPU}"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, value: Union[int, bytes]) -> bytes:
    """Encodes a protobuf field. The numbers here and below are those of onnx.proto."""
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _node(operator: bytes, inputs: Sequence[bytes], output: bytes) -> bytes:
    reads = b"".join(_field(1, name) for name in inputs)
    return _field(1, reads + _field(2, output) + _field(3, operator) + _field(4, operator))


def _typed(name: bytes, element: int) -> bytes:
    return _field(1, name) + _field(2, _field(1, _field(1, element)))


def _weights(name: bytes, array: Any) -> bytes:
    shape = b"".join(_field(1, size) for size in array.shape)
    return _field(5, shape + _field(2, _FLOAT) + _field(8, name) + _field(9, array.tobytes()))


def _model(parts: Sequence[bytes], inputs: Dict[bytes, int]) -> bytes:
    """Encodes a model whose output is named `c`."""
    declared = [_field(11, _typed(name, element)) for name, element in inputs.items()]
    graph = b"".join([*parts, _field(2, b"probe"), *declared, _field(12, _typed(b"c", _FLOAT))])
    ir_version, opset = _field(1, 6), _field(8, _field(2, 11))
    return ir_version + _field(7, graph) + opset


def _binary_model(operator: bytes) -> bytes:
    return _model([_node(operator, [b"a", b"b"], b"c")], {b"a": _FLOAT, b"b": _FLOAT})


def _session(model: bytes, provider: str, options: Any) -> Any:
    session = onnxruntime.InferenceSession(model, options, providers=[provider])
    session.disable_fallback()
    if provider not in session.get_providers():
        raise FailedError(f"{provider} did not start")
    return session


def _prepare(
    model: bytes, operator: str, inputs: Dict[str, Any], provider: str
) -> Callable[[], Result]:
    """Returns a function that runs the model. A profile shows if a node fell back to the CPU."""
    options = onnxruntime.SessionOptions()
    # Otherwise a product of weights would be worked out once, as the model loads.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling = True  # It goes into the current folder, which is temporary.
    session = _session(model, provider, options)
    session.run(None, inputs)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    about = [event.get("args", {}) for event in events]
    places = [a["provider"] for a in about if a.get("op_name") == operator and "provider" in a]
    return lambda: Result(session.run(None, inputs)[0], places[0] if places else "no provider")


def _run(operator: str, a: Any, b: Any, provider: str) -> Result:
    model = _binary_model(operator.encode())
    return _prepare(model, operator, {"a": a.copy(), "b": b.copy()}, provider)()


def matmul(left: Any, right: Any, device: str) -> Result:
    return _run("MatMul", left, right, device)


def timed_matmul(left: Any, right: Any, device: str) -> Callable[[], Result]:
    # As weights, the matrices stay on the device. Inputs would be copied there in every run.
    parts = [
        *(_weights(b"a", left), _weights(b"b", right)),
        _node(b"MatMul", [b"a", b"b"], b"product"),
        _node(b"Gather", [b"product", b"rows"], b"c"),
    ]
    rows = np.array([len(left) - 1], np.int64)
    return _prepare(_model(parts, {b"rows": _INT64}), "MatMul", {"rows": rows}, device)


def convolution(images: Any, kernel: Any, device: str) -> Result:
    result = _run("Conv", images.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), device)
    through = "cuDNN" if result.device.startswith("CUDA") else ""
    return Result(result.values.transpose(0, 2, 3, 1), result.device, through)


def cholesky(*arguments: Any) -> Result:
    raise SkippedError("ONNX has no operator that factors a matrix, so cuSOLVER is never used")


def training(*arguments: Any) -> Result:
    raise SkippedError("ONNX Runtime only runs inference")


def fft(*arguments: Any) -> Result:
    raise SkippedError("ONNX Runtime's standard operators do not use cuFFT")


def compile(*arguments: Any) -> Result:
    raise SkippedError("ONNX Runtime compiles no code")


compile_kernel = compile
