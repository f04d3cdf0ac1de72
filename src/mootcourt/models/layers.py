"""Building blocks that the architectures share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import Shape
from mootcourt.models.quantizers import weighted_layers


class Normalise(nn.Module):
    """Keeps a model's input scale inside the model, so that callers always pass [0,1]."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full((channels, 1, 1), 0.5))
        self.register_buffer("deviation", torch.full((channels, 1, 1), 0.25))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = self.body(features) + self.shortcut(features)
        return total


class Branches(nn.Module):
    """Runs its branches on one input and stacks their channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.branches], 1)


class PaddedShortcut(nn.Module):
    """He et al.'s shortcut without weights: every second pixel, or a 2×2 `average`, between channels of zeros."""

    def __init__(self, added: int, *, average: bool = False) -> None:
        super().__init__()
        self.added, self.average = added, average

    def forward(self, features: Tensor) -> Tensor:
        halved = functional.avg_pool2d(features, 2, ceil_mode=True) if self.average else features[:, :, ::2, ::2]
        return functional.pad(halved, (0, 0, 0, 0, self.added // 2, self.added // 2))


def conv(
    inputs: int,
    outputs: int,
    size: int = 3,
    stride: int = 1,
    *,
    groups: int = 1,
    activation: Callable[[], nn.Module] = nn.ReLU,
) -> nn.Sequential:
    """Convolution, batch norm, activation."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


def halve() -> nn.Module:
    return nn.MaxPool2d(2, ceil_mode=True)


def pooled_head(channels: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def flattened(shape: Shape, channels: int, stride: int) -> tuple[nn.Module, int]:
    """Flatten feature maps `stride` times smaller than the image, pooled to 4×4 at most; and the resulting length."""
    height, width = (-(-side // stride) for side in shape[1:])
    window = -(-height // 4), -(-width // 4)
    pool = nn.Identity() if window == (1, 1) else nn.AvgPool2d(window)
    return nn.Sequential(pool, nn.Flatten()), channels * (height // window[0]) * (width // window[1])


def layer_inputs(model: nn.Module, images: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The logits, and the inputs of the layers that have weights, in the order in which they run."""
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1])) for layer in weighted_layers(model)
    ]
    try:
        return model(images), seen
    finally:
        for hook in hooks:
            hook.remove()
