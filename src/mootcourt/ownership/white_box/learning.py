"""Proof-of-learning (Jia et al., IEEE S&P 2021), and its spoof (Zhang, Liu, Ding, Wang, Wu and Ren, 2022)."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.swa_utils import update_bn

from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.attacks.losses import towards
from mootcourt.crypto.digest import derive_seed, generator
from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import CONSTANT, Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train
from mootcourt.models.architectures import build
from mootcourt.models.copies import copied
from mootcourt.models.quantizers import weighted_layers

TOLERANCES = torch.tensor([1000, 10, 0.1, 0.01])  # L1, L2, L∞, cosine
_STAGE = Recipe(epochs=1, rate=0.02, schedule=CONSTANT, batch_size=64)
_IMAGES_IN_A_STAGE = 320
_REPLAYED = 2
_LEVEL = 0.01


def _flat(model: nn.Module) -> Tensor:
    return parameters_to_vector(each.detach().contiguous() for each in model.parameters())


def distances(first: nn.Module, second: nn.Module) -> Tensor:
    """As shares of their tolerances."""
    one, other = _flat(first), _flat(second)
    norms = [(one - other).norm(norm) for norm in (1, 2, torch.inf)]
    return torch.stack([*norms, 1 - functional.cosine_similarity(one, other, 0)]) / TOLERANCES


@dataclass(frozen=True, eq=False)
class Proof:
    architecture: str
    checkpoints: list[nn.Module]
    stages: list[LabelledImages]  # what led from each checkpoint to the next

    def objection(self, engine: Engine, seed: int) -> str | None:
        from scipy.stats import ks_2samp

        data = self.stages[0]
        fresh = weighted_layers(build(self.architecture, data.shape, len(data.classes), seed))
        for own, other in zip(weighted_layers(self.checkpoints[0]), fresh, strict=True):
            if ks_2samp(*(each.weight.detach().flatten() for each in (own, other))).pvalue < _LEVEL / len(fresh):
                return "its first weights are not from the initialiser"
        sizes = torch.stack([distances(*pair)[1] for pair in pairwise(self.checkpoints)])
        for number in sizes.argsort(descending=True)[:_REPLAYED].tolist():
            replayed = train(self.checkpoints[number], self.stages[number], _STAGE, engine, number)
            if distances(replayed, self.checkpoints[number + 1]).max() > 1:
                return "a replayed stage ends too far from its checkpoint"
        return None


def proven_training(architecture: str, data: LabelledImages, stages: int, engine: Engine, seed: int) -> Proof:
    proof = Proof(architecture, [build(architecture, data.shape, len(data.classes), seed)], [])
    for number in range(stages):
        proof.stages.append(data.sample(_IMAGES_IN_A_STAGE, generator(seed, "stage", number)))
        proof.checkpoints.append(train(proof.checkpoints[-1], proof.stages[-1], _STAGE, engine, number))
    return proof


def spoofed(architecture: str, stolen: nn.Module, data: LabelledImages, engine: Engine, seed: int) -> Proof:
    """Checkpoints on the line from new weights to the stolen ones, with images perturbed until they teach nothing."""
    first, rng = (
        build(architecture, data.shape, len(data.classes), derive_seed(seed, "weights")),
        generator(seed, "spoof"),
    )
    stages = math.ceil(2 * float(distances(first, stolen)[:3].max()))
    proof, steps = Proof(architecture, [], []), Steps(count=4, size=0.3)
    for number in range(stages):
        part, between = data.sample(_IMAGES_IN_A_STAGE, rng), copied(first)
        vector_to_parameters(_flat(first).lerp(_flat(stolen), number / stages), between.parameters())
        update_bn([to_floats(part.images)], between)
        fast = FastModels([between], part.images, engine)
        images = crafted_pixels(fast, part.images, towards, part.labels, eps=16 / 255, steps=steps, rng=rng)
        proof.checkpoints.append(between)
        proof.stages.append(replace(part, images=images))
    proof.checkpoints.append(stolen)
    return proof
