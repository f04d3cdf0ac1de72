"""Examples on both sides of the boundary, which is then stitched around them.

Le Merrer, Pérez and Trédan, Neural Computing and Applications, 2020.
"""

from dataclasses import dataclass

import torch

from mootcourt.attacks.budget import doubling
from mootcourt.attacks.ifgsm import ONE_STEP, crafted_pixels
from mootcourt.attacks.losses import away_from
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import predict
from mootcourt.errors import NotApplicableError
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import easy_images
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import LabelAgreement

_BUDGETS = doubling(3 / 255, 5)  # The first is the authors' 0.01.


@dataclass(frozen=True, kw_only=True)
class Frontier(LabelAgreement):
    title = "Frontier-Stitching"
    forgery = "easy images"

    candidates: int = 1000

    def mark(self, owner: Owner) -> Marking:
        clean, half, rng = owner.candidates(self.candidates), owner.triggers // 2, owner.rng("step")
        fast = FastModels([owner.model], clean.images, owner.engine)
        for eps in _BUDGETS:
            images = crafted_pixels(fast, clean.images, away_from, clean.labels, eps=eps, steps=ONE_STEP, rng=rng)
            flips = predict(owner.model, images, owner.engine) != clean.labels
            if flips.sum() >= half:
                break
        if not (half := min(half, int(flips.sum()), int((~flips).sum()))):
            raise NotApplicableError("one step flips all of the model's labels, or none")
        kept = torch.cat([side.nonzero()[:half, 0] for side in (flips, ~flips)])
        evidence = Evidence(images[kept], clean.labels[kept], clean.labels[kept], {"eps": eps, "flipped": flips[kept]})
        return Marking.of(owner.taught(evidence.images, evidence.labels), evidence)

    def forge(self, forger: Forger) -> Forgery:
        return forger.claim(easy_images(forger))
