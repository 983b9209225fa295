"""PyTorch."""

from typing import Any, List

import torch

VERSION = str(torch.__version__)


def built_with_cuda() -> bool:
    return torch.version.cuda is not None


def gpus() -> List[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_name(index) for index in range(count)]


def _tensor(array: Any, on_gpu: bool) -> Any:
    return torch.from_numpy(array.copy()).to("cuda" if on_gpu else "cpu")


def matmul(left: Any, right: Any, on_gpu: bool) -> Any:
    return (_tensor(left, on_gpu) @ _tensor(right, on_gpu)).cpu().numpy()


def convolution(images: Any, kernel: Any, on_gpu: bool) -> Any:
    result = torch.nn.functional.conv2d(
        _tensor(images.transpose(0, 3, 1, 2), on_gpu), _tensor(kernel.transpose(3, 2, 0, 1), on_gpu)
    )
    return result.cpu().numpy().transpose(0, 2, 3, 1)


def training(inputs: Any, targets: Any, weights: Any, rate: float, steps: int, on_gpu: bool) -> Any:
    inputs, targets = _tensor(inputs, on_gpu), _tensor(targets, on_gpu)
    weights = _tensor(weights, on_gpu).requires_grad_()
    optimizer = torch.optim.SGD([weights], lr=rate)
    for _ in range(steps):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(inputs @ weights, targets).backward()
        optimizer.step()
    return weights.detach().cpu().numpy()
