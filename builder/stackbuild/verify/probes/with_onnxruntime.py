"""ONNX Runtime. A stack need not have the `onnx` package, so the models are encoded here."""

from typing import Any, List, Union

import onnxruntime

from .cuda import driver_gpus
from .harness import FailedError, SkippedError

VERSION = onnxruntime.__version__
_CUDA = "CUDAExecutionProvider"


def built_with_cuda() -> bool:
    return _CUDA in onnxruntime.get_available_providers()


def gpus() -> List[str]:
    # ONNX Runtime lists the provider whether or not there is a GPU.
    return driver_gpus() if built_with_cuda() else []


def _field(number: int, value: Union[int, bytes]) -> bytes:
    """A protobuf field. Every number and length here fits one byte."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def _model(operator: bytes) -> bytes:
    """c = operator(a, b) on float tensors, with the field numbers of onnx.proto."""
    float_tensor = _field(2, _field(1, _field(1, 1)))
    a, b, c = (_field(1, name) + float_tensor for name in (b"a", b"b", b"c"))
    node = _field(1, b"a") + _field(1, b"b") + _field(2, b"c") + _field(4, operator)
    graph = _field(1, node) + _field(2, b"probe") + _field(11, a) + _field(11, b) + _field(12, c)
    ir_version, opset = _field(1, 6), _field(8, _field(2, 11))
    return ir_version + _field(7, graph) + opset


def _run(operator: bytes, a: Any, b: Any, on_gpu: bool) -> Any:
    provider = _CUDA if on_gpu else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(_model(operator), providers=[provider])
    session.disable_fallback()
    if provider not in session.get_providers():
        raise FailedError(f"{provider} did not start")
    return session.run(None, {"a": a.copy(), "b": b.copy()})[0]


def matmul(left: Any, right: Any, on_gpu: bool) -> Any:
    return _run(b"MatMul", left, right, on_gpu)


def convolution(images: Any, kernel: Any, on_gpu: bool) -> Any:
    result = _run(b"Conv", images.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), on_gpu)
    return result.transpose(0, 2, 3, 1)


def training(*arguments: Any) -> Any:
    raise SkippedError("ONNX Runtime only runs inference")
