"""Small networks that train in seconds on a CPU. Each follows a different design family."""

from torch import nn

from mootcourt.data.images import Shape
from mootcourt.models.layers import Branches, Residual, conv, flattened, halve, pooled_head


def vgg(shape: Shape, classes: int) -> list[nn.Module]:
    """Stacked 3×3 convolutions with max pooling, and a hidden dense layer."""

    def pooled(inputs: int, outputs: int) -> nn.Module:
        # Pooling first leaves batch norm and ReLU a quarter of the values.
        return conv(inputs, outputs).insert(1, halve())

    flatten, length = flattened(shape, 64, 8)
    body = [conv(shape[0], 16, 3, 2), pooled(16, 32), conv(32, 64), pooled(64, 64)]
    return [*body, flatten, nn.Linear(length, 256), nn.ReLU(), nn.Linear(256, classes)]


def all_convolutional(shape: Shape, classes: int) -> list[nn.Module]:
    """Strides in place of pooling, and a smooth activation."""
    plan = [(shape[0], 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1), (64, 96, 2)]
    return [
        *(conv(inputs, outputs, 3, stride, activation=nn.SiLU) for inputs, outputs, stride in plan),
        pooled_head(96, classes),
    ]


def network_in_network(shape: Shape, classes: int) -> list[nn.Module]:
    """Wide kernels, each followed by a 1×1 convolution, with average pooling."""
    return [
        *(conv(shape[0], 32, 5, 2), conv(32, 32, 1), nn.AvgPool2d(2)),
        *(conv(32, 64, 5), conv(64, 64, 1), nn.AvgPool2d(2)),
        *(conv(64, 96), conv(96, 96, 1), pooled_head(96, classes)),
    ]


def inception(shape: Shape, classes: int) -> list[nn.Module]:
    """Parallel branches that see different areas."""

    def block(inputs: int, unit: int) -> nn.Module:
        deep = nn.Sequential(conv(inputs, unit), conv(unit, unit))
        return Branches(conv(inputs, unit, 1), conv(inputs, 2 * unit), deep)

    stem = [conv(shape[0], 32, 3, 2), halve()]
    return [*stem, block(32, 16), block(64, 16), halve(), block(64, 32), pooled_head(128, classes)]


def lenet(shape: Shape, classes: int) -> list[nn.Module]:
    """Two 5×5 convolutions and two dense layers."""
    flatten, length = flattened(shape, 64, 8)
    body = [conv(shape[0], 32, 5, 2), halve(), conv(32, 64, 5), halve()]
    return [*body, flatten, nn.Linear(length, 128), nn.ReLU(), nn.Linear(128, classes)]


def densenet(shape: Shape, classes: int) -> list[nn.Module]:
    """Each layer reads the outputs of all earlier ones in its block."""

    def block(inputs: int, growth: int, depth: int) -> list[nn.Module]:
        return [Branches(nn.Identity(), conv(inputs + layer * growth, growth)) for layer in range(depth)]

    return [
        *(conv(shape[0], 16), nn.AvgPool2d(2), *block(16, 16, 2)),
        *(conv(48, 32, 1), nn.AvgPool2d(2), *block(32, 16, 3)),
        *(conv(80, 64, 1), nn.AvgPool2d(2), *block(64, 32, 2), pooled_head(128, classes)),
    ]


def mobilenet(shape: Shape, classes: int) -> list[nn.Module]:
    """Depthwise-separable convolutions with ReLU6."""
    layers: list[nn.Module] = [conv(shape[0], 32, 3, 2, activation=nn.ReLU6)]
    for inputs, outputs, stride in [(32, 64, 2), (64, 64, 1), (64, 128, 2), (128, 128, 1)]:
        layers.append(conv(inputs, inputs, 3, stride, groups=inputs, activation=nn.ReLU6))
        layers.append(conv(inputs, outputs, 1, activation=nn.ReLU6))
    return [*layers, pooled_head(128, classes)]


def squeezenet(shape: Shape, classes: int) -> list[nn.Module]:
    """Squeeze to few channels, then expand through 1×1 and 3×3 branches."""

    def fire(inputs: int, unit: int) -> nn.Module:
        return nn.Sequential(conv(inputs, unit, 1), Branches(conv(unit, 2 * unit, 1), conv(unit, 2 * unit)))

    stem = [conv(shape[0], 16), halve()]
    return [*stem, conv(16, 32), halve(), fire(32, 16), fire(64, 32), halve(), fire(128, 32), pooled_head(128, classes)]


def mixer(shape: Shape, classes: int) -> list[nn.Module]:
    """Patches, then residual blocks at one resolution, with GELU."""
    blocks = [
        Residual(nn.Sequential(conv(48, 48, activation=nn.GELU), conv(48, 48, 1, activation=nn.Identity)))
        for _ in range(3)
    ]
    return [nn.Conv2d(shape[0], 48, 4, 4), nn.BatchNorm2d(48), *blocks, nn.GELU(), pooled_head(48, classes)]
