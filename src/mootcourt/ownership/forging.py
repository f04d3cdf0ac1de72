"""Liu et al.'s forgery: examples that fool all of the accuser's own models, and so most likely anyone's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.attacks.budget import valid_images
from mootcourt.attacks.ifgsm import Steps, ifgsm
from mootcourt.attacks.losses import away_from, log_odds, towards
from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.passes import FastModels, Loss
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Owner

_SHORTLIST = 1.5  # candidates that get the full attack, for each trigger kept


@dataclass(frozen=True, kw_only=True)
class Attack:
    """How much work a forger does."""

    candidates: int
    steps: Steps
    # A few long steps on every candidate, to find the promising ones and, if untargeted, their wrong labels.
    scouting: Steps | None = None


@dataclass(frozen=True, eq=False)
class Triggers:
    images: Tensor
    labels: Tensor
    originals: LabelledImages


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

    def perturb(self, images: Tensor, loss: Loss, labels: Tensor, steps: Steps) -> Tensor:
        crafted = ifgsm(self._ensemble, to_floats(images), loss, labels, eps=self.eps, steps=steps, rng=self._rng)
        return valid_images(crafted, images, self.eps)

    def triggers(self, candidates: LabelledImages, targets: Tensor | None = None) -> Triggers:
        """The candidates that fool the ensemble best. Without `targets`, any wrong label will do."""
        if self.attack.scouting:
            scouted = self._best(candidates, targets, self.attack.scouting, round(_SHORTLIST * self.owner.triggers))
            candidates, targets = scouted.originals, scouted.labels
        return self._best(candidates, targets, self.attack.steps, self.owner.triggers)

    def claim(self, triggers: Triggers, **aux: object) -> Forgery:
        """A claim on the unmarked model."""
        evidence = Evidence(triggers.images, triggers.labels, triggers.originals.labels, aux)
        return Forgery(Claim(self.owner.model, evidence), triggers.originals.images)

    def _best(self, candidates: LabelledImages, targets: Tensor | None, steps: Steps, count: int) -> Triggers:
        loss, labels = (away_from, candidates.labels) if targets is None else (towards, targets)
        images = self.perturb(candidates.images, loss, labels, steps)
        logits = self._ensemble.logits(images)
        if targets is None:
            targets = logits.log_softmax(2).mean(0).scatter(1, labels.unsqueeze(1), -torch.inf).argmax(1)
        kept = _ranking(logits, targets)[:count]
        return Triggers(images[kept], targets[kept], candidates[kept])


def _ranking(logits: Tensor, labels: Tensor) -> Tensor:
    """Images in the order of how sure the least convinced model is of their label, each model on its own scale."""
    odds = log_odds(logits, labels)
    standing = (odds - odds.mean(1, keepdim=True)) / odds.std(1, correction=0, keepdim=True).clamp(min=1e-6)
    return standing.amin(0).argsort(descending=True, stable=True)
