"""Architectures by name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from mootcourt.data.images import Shape
from mootcourt.errors import look_up
from mootcourt.models import published, quantizable, small
from mootcourt.models.layers import Normalise
from mootcourt.models.quantizers import (
    FLOAT_BITS,
    quantize_activations,
    quantize_weights,
    replace_layers,
    weighted_layers,
)

_GENERAL: dict[str, Callable[[Shape, int], list[nn.Module]]] = {
    "vgg-small": small.vgg,
    "allconv-small": small.all_convolutional,
    "nin-small": small.network_in_network,
    "inception-small": small.inception,
    "lenet-small": small.lenet,
    "densenet-small": small.densenet,
    "mobilenet-small": small.mobilenet,
    "squeezenet-small": small.squeezenet,
    "mixer-small": small.mixer,
    "resnet20": partial(published.cifar_resnet, blocks=3),
    "resnet32": partial(published.cifar_resnet, blocks=5),
    "resnet44": partial(published.cifar_resnet, blocks=7),
    "resnet18": partial(published.resnet, blocks=(2, 2, 2, 2)),
    "resnet34": partial(published.resnet, blocks=(3, 4, 6, 3)),
    "wrn-28-10": partial(published.wide_resnet, depth=28, widening=10),
    "vgg13": published.vgg13,
}
_WITH_QUANTIZED_LAYOUT: dict[str, Callable[[Shape, int, int | None], list[nn.Module]]] = {
    "mnist-a": partial(quantizable.mnist, width=16),
    "mnist-b": partial(quantizable.mnist, width=32),
    "mnist-c": partial(quantizable.mnist, width=64),
    "resnet20-preact": partial(quantizable.preactivation_resnet, blocks=3),
    "resnet32-preact": partial(quantizable.preactivation_resnet, blocks=5),
    "resnet44-preact": partial(quantizable.preactivation_resnet, blocks=7),
    "cifar-a": quantizable.cifar_a,
}
ARCHITECTURES = (*_GENERAL, *_WITH_QUANTIZED_LAYOUT)


def architecture_name(typed: str) -> str:
    return look_up("architecture", typed, {name: name for name in ARCHITECTURES})


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators, which initialisers and dropout use, and give the caller's state back afterwards."""
    gpus = [torch.device(device).index or 0] if device.startswith("cuda") else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def build(architecture: str, shape: Shape, classes: int, seed: int = 0, bits: int | None = None) -> nn.Sequential:
    """An untrained classifier for images of `shape`; with `bits`, one for DoReFa training."""
    name = architecture_name(architecture)
    with seeded(seed):
        if name in _WITH_QUANTIZED_LAYOUT:
            model = nn.Sequential(*_WITH_QUANTIZED_LAYOUT[name](shape, classes, bits))
        else:
            model = nn.Sequential(Normalise(shape[0]), *_GENERAL[name](shape, classes))
            if bits:
                _normalise_hidden_dense_layers(model)
                quantize_activations(model, bits)
    quantize_weights(model, bits or FLOAT_BITS)
    return model.eval()


def _normalise_hidden_dense_layers(model: nn.Module) -> None:
    """DoReFa's weights fill [−1,1] whatever a layer's width. Without batch norm after it, a wide layer often dies."""
    hidden = weighted_layers(model)[:-1]

    def normalised(layer: nn.Module) -> nn.Module:
        if isinstance(layer, nn.Linear) and layer in hidden:
            return nn.Sequential(layer, nn.BatchNorm1d(layer.out_features))
        return layer

    replace_layers(model, normalised)
