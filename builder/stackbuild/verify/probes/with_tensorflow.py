"""TensorFlow 1.13 and later, each in its default mode: graphs in 1, eager in 2."""

from typing import Any, List

import tensorflow as tf
from tensorflow.python.client import device_lib

VERSION = tf.__version__


def built_with_cuda() -> bool:
    return bool(tf.test.is_built_with_cuda())


def gpus() -> List[str]:
    devices = device_lib.list_local_devices()
    return [device.physical_device_desc for device in devices if device.device_type == "GPU"]


def _device(on_gpu: bool) -> Any:
    return tf.device("/GPU:0" if on_gpu else "/CPU:0")


def _value(tensor: Any) -> Any:
    if tf.executing_eagerly():
        return tensor.numpy()
    with tf.compat.v1.Session() as session:
        return session.run(tensor)


def matmul(left: Any, right: Any, on_gpu: bool) -> Any:
    with _device(on_gpu):
        return _value(tf.matmul(left, right))


def convolution(images: Any, kernel: Any, on_gpu: bool) -> Any:
    with _device(on_gpu):
        return _value(tf.nn.conv2d(images, kernel, [1, 1, 1, 1], "VALID"))


def training(inputs: Any, targets: Any, weights: Any, rate: float, steps: int, on_gpu: bool) -> Any:
    # Through Keras, which is a package of its own and so can be the wrong version.
    with _device(on_gpu):
        source = tf.keras.Input(shape=inputs.shape[1:])
        layer = tf.keras.layers.Dense(targets.shape[1], use_bias=False)
        model = tf.keras.Model(source, layer(source))
        model.set_weights([weights])
        model.compile(optimizer=tf.keras.optimizers.SGD(rate), loss="mse")
        for _ in range(steps):
            model.train_on_batch(inputs, targets)
        return model.get_weights()[0]
