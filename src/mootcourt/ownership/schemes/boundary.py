"""Points just past the boundary between an image's class and its least likely one. Cao, Jia and Gong, AsiaCCS 2021."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import real_logits
from mootcourt.ownership.claims import Evidence, Marking, Owner
from mootcourt.ownership.scheme import LabelAgreement

_STEP = 2 / 255


@dataclass(frozen=True, kw_only=True)
class NearBoundary(LabelAgreement):
    title = "IPGuard"
    deploys_model_as_is = True

    gap: float = 5.0
    steps: int = 1000

    def shortfall(self, logits: Tensor, pairs: Tensor) -> Tensor:
        """Zero once the second class of each pair leads the first by the gap, and the first leads the rest."""
        first, second = logits.gather(1, pairs).unbind(1)
        rest = logits.scatter(1, pairs, -torch.inf).amax(1)
        return (first - second + self.gap).relu() + (rest - first).relu()

    def mark(self, owner: Owner) -> Marking:
        model, engine = owner.model, owner.engine
        clean = owner.candidates(owner.triggers * 3 // 2)
        before = real_logits(model, clean.images, engine)
        pairs = torch.stack([before.argmax(1), before.argmin(1)], 1)
        images = crafted_pixels(
            FastModels([model], clean.images, engine),
            clean.images,
            lambda logits, pairs: -self.shortfall(logits[0], pairs),
            pairs,
            eps=1.0,
            steps=Steps(count=self.steps, size=_STEP),
            rng=owner.rng("steps"),
            finished=lambda logits, pairs: self.shortfall(logits[0], pairs) == 0,
        )
        after = real_logits(model, images, engine)
        kept = self.shortfall(after, pairs).argsort(stable=True)[: owner.triggers]
        aux = {"gap": self.gap, "pairs": pairs[kept]}
        return Marking.of(model, Evidence(images[kept], after[kept].argmax(1), clean.labels[kept], aux))
