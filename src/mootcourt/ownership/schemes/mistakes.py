"""Natural images that the source gets wrong. Godinot, Le Merrer, Penzo, Taïani and Trédan, AAAI 2025."""

from dataclasses import dataclass

import torch

from mootcourt.data.mixing import cut_and_mixed
from mootcourt.engine.scoring import predict
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import hard_images
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import LabelAgreement


@dataclass(frozen=True, kw_only=True)
class Mistakes(LabelAgreement):
    title = "AKH"
    forgery = "hard images"
    deploys_model_as_is = True

    def mark(self, owner: Owner) -> Marking:
        """Where there are too few, mistakes on mirrored and then on mixed images fill in."""
        unseen = owner.unseen
        images = torch.cat([unseen.images, unseen.images.flip(3), cut_and_mixed(unseen.images, owner.rng("mixing"))])
        labels, truth = predict(owner.model, images, owner.engine), unseen.labels.repeat(3)
        wrong = labels != truth
        kept = wrong.argsort(descending=True, stable=True)[: min(owner.triggers, int(wrong.sum()) or len(wrong))]
        return Marking.of(owner.model, Evidence(images[kept], labels[kept], truth[kept]))

    def forge(self, forger: Forger) -> Forgery:
        return forger.claim(hard_images(forger))
