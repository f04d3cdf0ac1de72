"""How a model is trained."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import nn

from mootcourt.data.images import Shape
from mootcourt.models.graph.module import Graph
from mootcourt.models.quantizers import weighted_layers

_WARM_UP = 0.2
_RELATIVE_STEP = 0.1  # for each unit of a recipe's rate
_USUAL_DEPTH = 20

# From each share of the run on, a factor on the rate.
Schedule = tuple[tuple[float, float], ...]
CONSTANT: Schedule = ((0, 1),)
THIRDS: Schedule = ((0, 1), (1 / 3, 0.1), (2 / 3, 0.01))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int
    optimiser: Literal["nesterov", "momentum", "adam", "relative"] = "nesterov"
    rate: float = 0.1
    schedule: Schedule | None = None  # The default rises for a fifth of the run, and then falls to zero.
    adam_epsilon: float = 1e-8
    batch_size: int = 128
    weight_decay: float = 5e-4
    decayed: Literal["all", "weights", "hidden dense weights"] = "all"
    shift: int = 0  # Move each batch by up to this many pixels.
    flip: bool = False
    least_steps: int = 0  # A small data set gets more epochs, so that its models still learn.

    def times(self, factor: float) -> "Recipe":
        """The same, for that many times as long."""
        return replace(self, epochs=max(1, round(factor * self.epochs)), least_steps=round(factor * self.least_steps))

    def lasting(self, epochs: int) -> "Recipe":
        """Squeezed into a short run, a long recipe's drops come too early. One high rise and fall learns sooner."""
        if not self.schedule or 4 * epochs > self.epochs:
            return replace(self, epochs=epochs)
        if self.optimiser == "adam":
            return replace(self, epochs=epochs, schedule=None, rate=0.004)
        return replace(self, epochs=epochs, schedule=None, rate=0.25, optimiser="nesterov")

    def rate_at(self, progress: float) -> float:
        if self.schedule:
            return self.rate * [factor for start, factor in self.schedule if start <= progress][-1]
        return self.rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    def steps_in_epoch(self, images: int) -> int:
        return -(-images // self.batch_size)

    def epochs_for(self, images: int) -> int:
        return max(self.epochs, -(-self.least_steps // self.steps_in_epoch(images)))

    def images_seen(self, images: int) -> int:
        return self.epochs_for(images) * images

    def optimiser_for(self, model: nn.Module) -> torch.optim.Optimizer:
        if self.optimiser == "relative":
            return _relative_adam(model, 1)
        if from_a_file(model):
            return _relative_adam(model, _USUAL_DEPTH / depth_of(model))
        choices: dict[str, set[torch.Tensor]] = {
            "all": set(model.parameters()),
            "weights": {layer.weight for layer in weighted_layers(model)},
            "hidden dense weights": {
                layer.weight for layer in weighted_layers(model)[:-1] if isinstance(layer, nn.Linear)
            },
        }
        decayed = choices[self.decayed]
        groups = [
            {
                "params": [each for each in model.parameters() if (each in decayed) == decays],
                "weight_decay": decays * self.weight_decay,
            }
            for decays in (True, False)
        ]
        if self.optimiser == "adam":
            return torch.optim.Adam(groups, self.rate, eps=self.adam_epsilon, fused=True)
        return torch.optim.SGD(groups, self.rate, momentum=0.9, nesterov=self.optimiser == "nesterov", fused=True)


def from_a_file(model: nn.Module) -> bool:
    return any(isinstance(layer, Graph) for layer in model.modules())


def depth_of(model: nn.Module) -> int:
    """For setting a rate, since each layer's change adds to the others'."""
    return max(4, min(50, len(weighted_layers(model))))


def _relative_adam(model: nn.Module, factor: float) -> torch.optim.Optimizer:
    """In a file, batch norm is folded away and each layer has a scale of its own, so no one rate of SGD suits them.

    Here each tensor moves by a share of its size.
    """
    groups = [
        {"params": [each], "scale": factor * _RELATIVE_STEP * max(0.01, float(each.detach().square().mean().sqrt()))}
        for each in model.parameters()
    ]
    return torch.optim.Adam(groups, fused=True)


# Shrestha and Grossmann's. They watch the test set to stop, and to lower Cifar A's rate.
# Fixed drops in the rate take the place of both, so that the test images choose nothing.
_MNIST = Recipe(
    epochs=30,  # Float models need 7; those of 1 and 2 bits learn far more slowly.
    optimiser="adam",
    rate=0.001,
    schedule=((0, 1), (0.75, 0.1)),
    weight_decay=1e-5,
    decayed="hidden dense weights",
)
_RESNET = Recipe(
    epochs=82,  # their 64,000 steps, on CIFAR-10
    optimiser="momentum",
    schedule=((0, 0.1), (1 / 64, 1), (0.5, 0.1), (0.75, 0.01)),
    batch_size=64,
    weight_decay=2e-4,
    decayed="weights",
    flip=True,
)
_CIFAR_A = Recipe(
    epochs=150,
    optimiser="adam",
    rate=0.01,
    schedule=tuple((drop / 5, 0.31**drop) for drop in range(5)),
    adam_epsilon=1e-3,
    batch_size=64,
    weight_decay=4e-4,
    decayed="hidden dense weights",
    flip=True,
)
_PUBLISHED = {
    **dict.fromkeys(("mnist-a", "mnist-b", "mnist-c"), _MNIST),
    **dict.fromkeys(("resnet20-preact", "resnet32-preact", "resnet44-preact"), _RESNET),
    "cifar-a": _CIFAR_A,
}


def recipe_for(architecture: str | None, shape: Shape, images: int) -> Recipe:
    """The published recipe where there is one, and otherwise one that suits most networks."""
    general = Recipe(epochs=10, shift=min(shape[1:]) // 14, batch_size=min(128, max(16, images // 40)))
    return _PUBLISHED.get(architecture or "", general)
