"""The published networks that Liu et al. use, and ResNet-20."""

from torch import nn

from mootcourt.data.images import Shape
from mootcourt.models.layers import PaddedShortcut, Residual, conv, halve, pooled_head

_LARGEST_SMALL_IMAGE = 64


def _basic_block(inputs: int, outputs: int, stride: int, shortcut: nn.Module | None) -> nn.Module:
    body = nn.Sequential(conv(inputs, outputs, 3, stride), conv(outputs, outputs, activation=nn.Identity))
    return nn.Sequential(Residual(body, shortcut), nn.ReLU())


def cifar_resnet(shape: Shape, classes: int, *, blocks: int) -> list[nn.Module]:
    """He et al. (2016), section 4.2: 6 × `blocks` + 2 layers."""
    layers: list[nn.Module] = [conv(shape[0], 16)]
    for width in (16, 32, 64):
        widens = width > 16
        if widens:
            layers.append(_basic_block(width // 2, width, 2, PaddedShortcut(width // 2)))
        layers += [_basic_block(width, width, 1, None) for _ in range(blocks - widens)]
    return [*layers, pooled_head(64, classes)]


def resnet(shape: Shape, classes: int, *, blocks: tuple[int, int, int, int]) -> list[nn.Module]:
    """He et al. (2016), table 1. Small images get the customary 3×3 stem, which keeps their resolution."""
    small = max(shape[1:]) <= _LARGEST_SMALL_IMAGE
    layers: list[nn.Module] = [conv(shape[0], 64)] if small else [conv(shape[0], 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    for width, count in zip((64, 128, 256, 512), blocks, strict=True):
        widens = width > 64
        if widens:
            layers.append(_basic_block(width // 2, width, 2, conv(width // 2, width, 1, 2, activation=nn.Identity)))
        layers += [_basic_block(width, width, 1, None) for _ in range(count - widens)]
    return [*layers, pooled_head(512, classes)]


def wide_resnet(shape: Shape, classes: int, *, depth: int, widening: int) -> list[nn.Module]:
    """Zagoruyko and Komodakis (2016), without dropout."""
    layers: list[nn.Module] = [nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)]
    inputs = 16
    for stage, width in enumerate((16 * widening, 32 * widening, 64 * widening)):
        for block in range((depth - 4) // 6):
            stride = 2 if stage and not block else 1
            activate = [nn.BatchNorm2d(inputs), nn.ReLU()]
            body = [conv(inputs, width, 3, stride), nn.Conv2d(width, width, 3, padding=1, bias=False)]
            if inputs == width:
                layers.append(Residual(nn.Sequential(*activate, *body)))
            else:
                layers += [*activate, Residual(nn.Sequential(*body), nn.Conv2d(inputs, width, 1, stride, bias=False))]
            inputs = width
    return [*layers, nn.BatchNorm2d(inputs), nn.ReLU(), pooled_head(inputs, classes)]


def vgg13(shape: Shape, classes: int) -> list[nn.Module]:
    """Simonyan and Zisserman (2015), configuration B, with batch norm and one linear layer as its head."""
    layers: list[nn.Module] = []
    for inputs, width in ((shape[0], 64), (64, 128), (128, 256), (256, 512), (512, 512)):
        layers += [conv(inputs, width), conv(width, width), halve()]
    return [*layers, pooled_head(512, classes)]
