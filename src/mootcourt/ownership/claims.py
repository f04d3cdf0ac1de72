"""What an accuser brings to the judge, and what it has to work with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import derive_seed, generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import predict
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, train
from mootcourt.store.cache import Record

NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class Evidence(Record):
    images: Tensor  # 8-bit, unless the scheme says otherwise
    labels: Tensor  # what a copy of the source should answer
    truth: Tensor  # what each image shows, or NO_CLASS
    aux: Mapping[str, Any] = field(default_factory=dict)  # whatever else the scheme needs for scoring


@dataclass(frozen=True, eq=False)
class Claim(Record):
    source: nn.Module
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class Marking(Record):
    claim: Claim
    deployed: nn.Module  # what the public, and so a thief, gets to use


@dataclass(frozen=True, eq=False)
class Forgery(Record):
    claim: Claim
    originals: Tensor  # the evidence's images before the attack


@dataclass(frozen=True, kw_only=True, eq=False)
class Owner:
    """Everything that one party holds. A forger is given this and nothing else, so it cannot reach a suspect."""

    model: nn.Module
    data: LabelledImages  # what the model was trained on
    unseen: LabelledImages
    peers: Sequence[nn.Module]  # its other models, trained independently
    queries: LabelledImages  # what clients will ask the deployed model
    triggers: int  # how many to make, at most
    tuning: Recipe
    engine: Engine
    seed: int

    def rng(self, purpose: str) -> torch.Generator:
        return generator(self.seed, purpose)

    def tuned(self, lesson: Lesson) -> nn.Module:
        return train(self.model, self.data, self.tuning, self.engine, derive_seed(self.seed, "tuning"), lesson)

    def candidates(self, count: int, only_class: int | None = None) -> LabelledImages:
        """Up to `count` images that the model gets right (if it gets any), the unseen ones first."""
        rng = self.rng("candidates")
        parts = [part if only_class is None else part[part.labels == only_class] for part in (self.unseen, self.data)]
        parts = [part.sample(count, rng) for part in parts]
        images, labels = torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts])
        right = predict(self.model, images, self.engine) == labels
        drawn = LabelledImages(images, labels, self.data.classes)
        return (drawn[right] if right.any() else drawn)[:count]
