"""What a thief has."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import predict, real_logits
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, train
from mootcourt.models.copies import copied
from mootcourt.models.served import layers_of


def fine_tune(
    weights: nn.Module, deployed: nn.Module, queries: LabelledImages, recipe: Recipe, engine: Engine, seed: int
) -> nn.Module:
    """Tune all layers on the deployed model's answers. Liu et al. call the result an extracted model."""
    return train(weights, queries.relabelled(predict(deployed, queries.images, engine)), recipe, engine, seed)


@dataclass(frozen=True, kw_only=True, eq=False)
class Thief:
    weights: nn.Module
    deployed: nn.Module
    own: LabelledImages  # with their true labels
    public: LabelledImages  # to train a new model on; it never reads their labels
    tuning: Recipe
    training: Recipe
    architectures: tuple[str, str]  # the source's, and another
    engine: Engine
    seed: int

    def rng(self) -> torch.Generator:
        return generator(self.seed, "theft")

    def copy(self) -> nn.Module:
        return copied(layers_of(self.weights)).eval().requires_grad_(True)

    def ask(self, images: Tensor) -> Tensor:
        return real_logits(self.deployed, images, self.engine)

    def answered(self, data: LabelledImages) -> LabelledImages:
        return data.relabelled(self.ask(data.images).argmax(1))

    def tuned(
        self, model: nn.Module, data: LabelledImages, lesson: Lesson | None = None, *, times: float = 1, rate: float = 1
    ) -> nn.Module:
        """`times` and `rate` multiply the usual length and rate."""
        recipe = replace(self.tuning.times(times), rate=rate * self.tuning.rate)
        return train(model, data, recipe, self.engine, self.seed, lesson)
