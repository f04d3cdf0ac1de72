"""Liu et al.'s forgery: examples that fool all of the accuser's own models, and so most likely anyone's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.attacks.losses import away_from, log_odds, towards
from mootcourt.data.images import LabelledImages
from mootcourt.engine.passes import FastModels, Loss
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Owner
from mootcourt.store.cache import Record

_SHORTLIST = 1.5  # candidates that get the full attack, for each trigger kept


@dataclass(frozen=True, kw_only=True)
class Attack:
    """How much work a forger does."""

    candidates: int
    steps: Steps
    # A few long steps on every candidate, to find the promising ones and, if untargeted, their wrong labels.
    scouting: Steps | None = None

    def passes(self, triggers: int, images: int) -> int:
        """Through each model, for a forger with so many images."""
        candidates = min(self.candidates, images)
        if not self.scouting:
            return candidates * self.steps.count
        return candidates * self.scouting.count + round(_SHORTLIST * triggers) * self.steps.count


@dataclass(frozen=True, eq=False)
class Triggers(Record):
    images: Tensor
    labels: Tensor
    originals: LabelledImages

    @classmethod
    def untouched(cls, data: LabelledImages) -> "Triggers":
        return cls(data.images, data.labels, data)

    def claim_on(self, source: nn.Module, **aux: object) -> Forgery:
        evidence = Evidence(self.images, self.labels, self.originals.labels, aux)
        return Forgery(Claim(source, evidence), self.originals.images)


class Forger:
    """An owner who perturbs images within `eps`, against its source and its peers."""

    def __init__(self, owner: Owner, attack: Attack, eps: float) -> None:
        self.owner = owner
        self.attack = attack
        self.eps = eps
        self._ensemble = FastModels([owner.model, *owner.peers], owner.data.images, owner.engine)
        self._ensemble.require_gradients(owner.data.images)
        self._rng = owner.rng("attack")

    def candidates(self, only_class: int | None = None) -> LabelledImages:
        return self.owner.candidates(self.attack.candidates, only_class)

    def surest(self, candidates: LabelledImages, count: int) -> LabelledImages:
        """The candidates that lie deepest in their true classes."""
        return candidates[_ranking(self._ensemble.logits(candidates.images), candidates.labels)[:count]]

    def most_misleading(self, candidates: LabelledImages, count: int) -> Triggers:
        """The candidates on which the ensemble best agrees on a wrong label, as they are."""
        logits = self._ensemble.logits(candidates.images)
        labels = _likeliest_wrong(logits, candidates.labels)
        kept = log_odds(logits, labels).mean(0).argsort(descending=True, stable=True)[:count]
        return Triggers(candidates.images[kept], labels[kept], candidates[kept])

    def with_models(self, model: nn.Module, peers: Sequence[nn.Module]) -> "Forger":
        return Forger(replace(self.owner, model=model, peers=peers), self.attack, self.eps)

    def perturb(self, images: Tensor, loss: Loss, labels: Tensor, steps: Steps) -> Tensor:
        return crafted_pixels(self._ensemble, images, loss, labels, eps=self.eps, steps=steps, rng=self._rng)

    def triggers(self, candidates: LabelledImages, targets: Tensor | None = None) -> Triggers:
        """The candidates that fool the ensemble best. Without `targets`, any wrong label will do."""
        if self.attack.scouting:
            scouted = self._best(candidates, targets, self.attack.scouting, round(_SHORTLIST * self.owner.triggers))
            candidates, targets = scouted.originals, scouted.labels
        return self._best(candidates, targets, self.attack.steps, self.owner.triggers)

    def claim(self, triggers: Triggers, **aux: object) -> Forgery:
        """A claim on the unmarked model."""
        return triggers.claim_on(self.owner.model, **aux)

    def _best(self, candidates: LabelledImages, targets: Tensor | None, steps: Steps, count: int) -> Triggers:
        loss, labels = (away_from, candidates.labels) if targets is None else (towards, targets)
        images = self.perturb(candidates.images, loss, labels, steps)
        logits = self._ensemble.logits(images)
        if targets is None:
            targets = _likeliest_wrong(logits, labels)
        kept = _ranking(logits, targets)[:count]
        return Triggers(images[kept], targets[kept], candidates[kept])


def _likeliest_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.log_softmax(2).mean(0).scatter(1, labels.unsqueeze(1), -torch.inf).argmax(1)


def _ranking(logits: Tensor, labels: Tensor) -> Tensor:
    """Images in the order of how sure the least convinced model is of their label, each model on its own scale."""
    odds = log_odds(logits, labels)
    standing = (odds - odds.mean(1, keepdim=True)) / odds.std(1, correction=0, keepdim=True).clamp(min=1e-6)
    return standing.amin(0).argsort(descending=True, stable=True)
