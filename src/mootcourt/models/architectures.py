"""Architectures by name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from mootcourt.data.images import Shape
from mootcourt.errors import look_up
from mootcourt.models import published, small
from mootcourt.models.layers import Normalise

ARCHITECTURES: dict[str, Callable[[Shape, int], list[nn.Module]]] = {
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
    "resnet18": partial(published.resnet, blocks=(2, 2, 2, 2)),
    "resnet34": partial(published.resnet, blocks=(3, 4, 6, 3)),
    "wrn-28-10": partial(published.wide_resnet, depth=28, widening=10),
    "vgg13": published.vgg13,
}


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators, which initialisers and dropout use, and give the caller's state back afterwards."""
    gpus = [torch.device(device).index or 0] if device.startswith("cuda") else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(seed)
        yield


def build(architecture: str, shape: Shape, classes: int, seed: int = 0) -> nn.Sequential:
    """An untrained classifier for images of `shape`."""
    layers = look_up("architecture", architecture, ARCHITECTURES)
    with seeded(seed):
        return nn.Sequential(Normalise(shape[0]), *layers(shape, classes)).eval()
