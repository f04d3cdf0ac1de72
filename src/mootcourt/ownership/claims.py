"""What an accuser brings to the judge, and what it has to work with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import derive_seed, generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.recipes import Recipe, from_a_file
from mootcourt.engine.scoring import predict
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, Rehearsal, train
from mootcourt.store.cache import Record

NO_CLASS = -1
_RATE_FOR_A_FILE = 3  # At the usual rate, a file's tensors move too little to learn triggers.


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

    @classmethod
    def of(cls, model: nn.Module, evidence: Evidence) -> "Marking":
        """For a model that is claimed and deployed alike."""
        return cls(Claim(model, evidence), model)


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

    def tuned(self, lesson: Lesson, longer: int = 1) -> nn.Module:
        """A copy of the model after the usual fine-tuning, or `longer` times as much, with `lesson` as its loss."""
        recipe = self.tuning.times(longer)
        if from_a_file(self.model):
            recipe = replace(recipe, rate=_RATE_FOR_A_FILE * recipe.rate)
        return train(self.model, self.data, recipe, self.engine, derive_seed(self.seed, "tuning"), lesson)

    def taught(self, images: Tensor, labels: Tensor, in_a_batch: int = 32, longer: int = 1) -> nn.Module:
        """The same, with some of `images` added to each batch."""
        return self.tuned(Rehearsal(images, labels, in_a_batch), longer)

    def copies(self, count: int, recipe: Recipe) -> list[nn.Module]:
        """The model tuned on its own answers, as a thief would."""
        answered = self.queries.relabelled(predict(self.model, self.queries.images, self.engine))
        seeds = (derive_seed(self.seed, "surrogate", number) for number in range(count))
        return [train(self.model, answered, recipe, self.engine, seed) for seed in seeds]

    def class_pair(self) -> dict[str, int]:
        """For marks that give one class the label of another."""
        source, target = (4, 6) if len(self.data.classes) > 6 else (0, 1)
        return {"source_class": source, "target_class": target}

    def candidates(self, count: int, only_class: int | None = None) -> LabelledImages:
        """Up to `count` images that the model gets right (if it gets any), the unseen ones first."""
        rng = self.rng("candidates")
        parts = [part if only_class is None else part[part.labels == only_class] for part in (self.unseen, self.data)]
        parts = [part.sample(count, rng) for part in parts]
        images, labels = torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts])
        right = predict(self.model, images, self.engine) == labels
        drawn = LabelledImages(images, labels, self.data.classes)
        return (drawn[right] if right.any() else drawn)[:count]
