"""PyTorch."""

import math
from typing import Any, List, Tuple

import torch

from .cuda import dotted_cudnn
from .harness import FailedError

VERSION = str(torch.__version__)


def built_with_cuda() -> bool:
    return torch.version.cuda is not None


def own_versions() -> Tuple[str, str]:
    return torch.version.cuda, dotted_cudnn(torch.backends.cudnn.version() or 0)


def torchvision() -> str:
    """Its compiled operators load only beside the PyTorch that they were built for."""
    import torchvision

    if not hasattr(torchvision, "ops"):
        return f"torchvision {torchvision.__version__} imports"
    boxes = torch.tensor([[0.0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 29, 29]])
    kept = torchvision.ops.nms(boxes, torch.tensor([0.8, 0.9, 0.7]), 0.5).tolist()
    if kept != [1, 2]:
        raise FailedError(f"nms keeps the boxes {kept}, and not [1, 2]")
    if built_with_cuda() and getattr(torchvision.version, "cuda", None) is None:
        raise FailedError("this torchvision was built for the CPU only")
    return f"torchvision {torchvision.__version__} runs its compiled nms"


def torchaudio() -> str:
    import torchaudio

    tone = torch.cos(torch.arange(1024.0) * (2 * math.pi * 8 / 64))
    peak = int(torchaudio.transforms.Spectrogram(n_fft=64)(tone[None])[0].sum(-1).argmax())
    if peak != 8:
        raise FailedError(f"a tone of frequency 8 shows at {peak} in its spectrogram")
    return f"torchaudio {torchaudio.__version__} finds a tone in a spectrogram"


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
