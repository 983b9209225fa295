"""The computations in TensorFlow 1.13 and later: as graphs in version 1, and eagerly in 2."""

import sys
from typing import Any, Callable

import tensorflow as tf
from tensorflow.python.client import device_lib

from . import compilers
from .harness import FailedError, Result, SkippedError

VERSION = tf.__version__
_SERIES = [int(number) for number in VERSION.split(".")[:2]]
CPU, GPU = "CPU:0", "GPU:0"

# 1.13 does not know TF_FORCE_GPU_ALLOW_GROWTH. The first configuration decides for the process.
_CONFIG = tf.compat.v1.ConfigProto(allow_soft_placement=False)
_CONFIG.gpu_options.allow_growth = True


def built_with_cuda() -> bool:
    return bool(tf.test.is_built_with_cuda())


def gpu_name() -> str:
    for device in device_lib.list_local_devices(_CONFIG):
        if device.device_type == "GPU":
            return str(device.physical_device_desc)
    raise FailedError("it lists no GPU among its devices")


def _on(device: str, *, soft: bool) -> Any:
    """Returns a device scope. Soft placement may use the CPU; for graphs, `_CONFIG` forbids it."""
    if tf.executing_eagerly():
        tf.config.set_soft_device_placement(soft)
    return tf.device("/device:" + device)


def _short(device: str) -> str:
    return device.rpartition("device:")[2]


def _fetch(session: Any, tensor: Any, witness: Any) -> Result:
    """Evaluates a tensor, and reads from the executed graphs where `witness` really ran."""
    options = tf.compat.v1.RunOptions(output_partition_graphs=True)
    record = tf.compat.v1.RunMetadata()
    values = session.run(tensor, options=options, run_metadata=record)
    nodes = [node for graph in record.partition_graphs for node in graph.node]
    places = [_short(node.device) for node in nodes if node.name == witness.op.name]
    return Result(values, places[0] if places else "no device")


def _prepare(
    operation: Callable[..., Any], device: str, *arrays: Any, rows: slice = slice(None)
) -> Callable[[], Result]:
    """Returns a function that runs the operation on variables, which cannot be constant-folded."""
    if not tf.executing_eagerly():
        # A graph of its own, as a session must place every node, even those of other checks.
        with tf.Graph().as_default(), _on(device, soft=False):
            inputs = [tf.Variable(array) for array in arrays]
            whole = operation(*inputs)
            wanted, session = whole[rows], tf.compat.v1.Session(config=_CONFIG)
        session.run([variable.initializer for variable in inputs])
        return lambda: _fetch(session, wanted, whole)

    with _on(device, soft=True):
        inputs = [tf.Variable(array) for array in arrays]

    def run() -> Result:
        with _on(device, soft=False):
            whole = operation(*inputs)
        with _on(device, soft=True):
            return Result(whole[rows].numpy(), _short(whole.backing_device))

    return run


def _through(library: str, result: Result) -> Result:
    """Names the library in a GPU result, for an operation whose only GPU kernel calls it."""
    return result._replace(through=library) if result.device.startswith("GPU") else result


def matmul(left: Any, right: Any, device: str) -> Result:
    return _prepare(tf.matmul, device, left, right)()


def timed_matmul(left: Any, right: Any, device: str) -> Callable[[], Result]:
    return _prepare(tf.matmul, device, left, right, rows=slice(-1, None))


def convolution(images: Any, kernel: Any, device: str) -> Result:
    def convolve(images: Any, kernel: Any) -> Any:
        return tf.nn.conv2d(images, kernel, [1, 1, 1, 1], "VALID")

    return _through("cuDNN", _prepare(convolve, device, images, kernel)())


def cholesky(matrix: Any, device: str) -> Result:
    return _through("cuSOLVER", _prepare(tf.linalg.cholesky, device, matrix)())


def training(
    inputs: Any, targets: Any, weights: Any, rate: float, steps: int, device: str
) -> Result:
    # Through Keras, which is a package of its own and so can be the wrong version. Its input
    # pipeline needs soft placement. The proof is the weights' device, where updates must run.
    with _on(device, soft=True):
        source = tf.keras.Input(shape=inputs.shape[1:])
        layer = tf.keras.layers.Dense(targets.shape[1], use_bias=False)
        model = tf.keras.Model(source, layer(source))
        model.set_weights([weights])
        model.compile(optimizer=tf.keras.optimizers.SGD(rate), loss="mse")
        for _ in range(steps):
            model.train_on_batch(inputs, targets)
    if tf.executing_eagerly():
        return Result(layer.kernel.numpy(), _short(layer.kernel.handle.device))
    return _fetch(tf.keras.backend.get_session(), layer.kernel, layer.kernel.handle)


def fft(signals: Any, device: str) -> Result:
    return _through("cuFFT", _prepare(lambda x: tf.abs(tf.signal.rfft(x)), device, signals)())


def compile(left: Any, right: Any, device: str) -> Result:
    _require_xla()
    if device == GPU and not compilers.find_ptxas("nvidia"):  # XLA would abort the process.
        raise SkippedError(compilers.NO_COMPILER.format("ptxas"))
    option = "experimental_compile" if _SERIES < [2, 5] else "jit_compile"
    function = tf.function(lambda x, y: tf.reduce_sum(tf.sin(x) * y + x, 1), **{option: True})
    return _prepare(function, device, left, right)()._replace(through="XLA")


def compile_kernel(capability: str) -> str:
    _require_xla()
    return compilers.with_ptxas(capability)


def _require_xla() -> None:
    if _SERIES < [2, 4]:
        raise SkippedError("XLA is checked from TensorFlow 2.4 on")
    if sys.platform != "linux":
        raise SkippedError("XLA is checked only on Linux")
