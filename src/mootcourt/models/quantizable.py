"""The networks of Shrestha and Grossmann. `bits` is None for the float layout, which differs from the quantized one."""

from torch import nn

from mootcourt.data.images import Shape
from mootcourt.errors import InputError
from mootcourt.models.layers import PaddedShortcut, Residual, conv, pooled_head
from mootcourt.models.quantizers import FLOAT_BITS, activation


def _he_normal(layers: list[nn.Module], *, fan_out: bool = False) -> list[nn.Module]:
    for layer in nn.ModuleList(layers).modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(
                layer.weight, mode="fan_out" if fan_out and isinstance(layer, nn.Conv2d) else "fan_in"
            )
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return layers


def mnist(shape: Shape, classes: int, bits: int | None, *, width: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, pools in ((shape[0], True), (width, False), (width, True), (width, False)):
        # ReLU commutes with max pooling, and the quantizer's clipping includes it.
        layers += [nn.Conv2d(inputs, width, 3, padding=1), *[nn.MaxPool2d(2)] * pools, activation(bits or FLOAT_BITS)]
    hidden = nn.Linear(width * (shape[1] // 4) * (shape[2] // 4), 512)
    return _he_normal([*layers, nn.Flatten(), hidden, nn.ReLU(), nn.Dropout(0.5), nn.Linear(512, classes)])


def preactivation_resnet(shape: Shape, classes: int, bits: int | None, *, blocks: int) -> list[nn.Module]:
    def normalised(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        return conv(inputs, outputs, 3, stride, activation=lambda: activation(bits or FLOAT_BITS))

    layers, inputs = [normalised(shape[0], 16)], 16
    for width in (16, 32, 64):
        for _ in range(blocks):
            widens = width > inputs
            leading = [nn.BatchNorm2d(inputs), nn.ReLU()] if len(layers) > 1 else []
            last = nn.Conv2d(width, width, 3, padding=1, bias=False) if bits is None else normalised(width, width)
            body = nn.Sequential(*leading, normalised(inputs, width, 1 + widens), last)
            layers.append(Residual(body, PaddedShortcut(inputs, average=True) if widens else None))
            inputs = width
    return _he_normal([*layers, nn.BatchNorm2d(64), nn.ReLU(), pooled_head(64, classes)], fan_out=True)


def cifar_a(shape: Shape, classes: int, bits: int | None) -> list[nn.Module]:
    height, width = (-(-side // 4) - 4 for side in shape[1:])
    if min(height, width) < 1:
        raise InputError("cifar-a needs images of at least 17×17")
    quantized, epsilon = bits is not None, 1e-5 if bits is None else 1e-4
    layers: list[nn.Module] = []
    plan = [
        (shape[0], 64, 1, False),
        (64, 64, 1, True),
        (64, 128, 1, False),
        (128, 128, 1, True),
        *[(128, 128, 0, False)] * 2,
    ]
    for inputs, outputs, padding, pools in plan:
        biased = quantized and not layers
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=padding, bias=biased))
        layers += [*[nn.BatchNorm2d(outputs, epsilon)] * (not biased), *[nn.MaxPool2d(3, 2, 1)] * pools]
        layers.append(activation(bits or FLOAT_BITS))
    layers += [nn.Flatten(), nn.Linear(128 * height * width, 1536), *[nn.BatchNorm1d(1536, epsilon)] * quantized]
    layers += [
        activation(bits or FLOAT_BITS),
        nn.Dropout(0.5),
        nn.Linear(1536, 512),
        nn.ReLU(),
        nn.Linear(512, classes),
    ]
    return _he_normal(layers)
