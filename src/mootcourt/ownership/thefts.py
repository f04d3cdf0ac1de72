"""Ways to derive a model from someone else's."""

from torch import nn

from mootcourt.data.images import LabelledImages
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import predict
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train


def fine_tune(
    weights: nn.Module, deployed: nn.Module, queries: LabelledImages, recipe: Recipe, engine: Engine, seed: int
) -> nn.Module:
    """Tune all layers on the deployed model's answers (FTAL). Liu et al. call the result an extracted model."""
    return train(weights, queries.relabelled(predict(deployed, queries.images, engine)), recipe, engine, seed)
