"""Images that imitate the logits of a real image from another class.

Zhao, Hu, Liu, Ma, Chen and Hassan, Computer Communications, 2020. No code or settings were published, so this is a
reconstruction.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.attacks.budget import doubling
from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import real_logits
from mootcourt.ownership.claims import Evidence, Marking, Owner
from mootcourt.ownership.scheme import Scheme

_CANDIDATES_FOR_EACH_TRIGGER = 3


def _closeness(logits: Tensor, guides: Tensor) -> Tensor:
    return -(logits[0] - guides).square().sum(1)


@dataclass(frozen=True, kw_only=True)
class GuidedLogits(Scheme):
    title = "AFA"
    deploys_model_as_is = True

    eps: float = 8 / 255
    steps: int = 300

    def mark(self, owner: Owner) -> Marking:
        model, engine, rng = owner.model, owner.engine, owner.rng("guides")
        clean = owner.candidates(_CANDIDATES_FOR_EACH_TRIGGER * owner.triggers)
        others = (clean.labels != clean.labels.unsqueeze(1)) + 1e-9
        guides = real_logits(model, clean.images, engine)[torch.multinomial(others, 1, generator=rng)[:, 0]]
        fast, steps = FastModels([model], clean.images, engine), Steps(count=self.steps, size=4 / self.steps)
        for eps in doubling(self.eps):
            images = crafted_pixels(fast, clean.images, _closeness, guides, eps=eps, steps=steps, rng=rng)
            logits = real_logits(model, images, engine)
            if (reached := logits.argmax(1) == guides.argmax(1)).sum() >= min(len(clean), owner.triggers):
                break
        kept = _closeness(logits.unsqueeze(0), guides).argsort(descending=True, stable=True)
        kept = kept[reached[kept].argsort(descending=True, stable=True)][: owner.triggers]
        aux = {"guides": guides[kept], "eps": eps}
        return Marking.of(model, Evidence(images[kept], guides[kept].argmax(1), clean.labels[kept], aux))
