"""How a model's outputs on mixed images correlate with each other. Guan, Liang and He, NeurIPS 2022 (SAC-m)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.mixing import cut_and_mixed
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import NO_CLASS, Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import easy_images
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme


def correlations(model: nn.Module, images: Tensor, engine: Engine) -> Tensor:
    outputs = functional.normalize(real_logits(model, images, engine).softmax(1).nan_to_num(0))
    return (1 - outputs @ outputs.T) / 2


@dataclass(frozen=True, kw_only=True)
class Correlation(Scheme):
    title = "SAC"
    forgery = "easy images"
    needs = "scores"
    deploys_model_as_is = True
    takes_any_triggers = False

    def mark(self, owner: Owner) -> Marking:
        rng = owner.rng("images")
        images = cut_and_mixed(owner.data.sample(owner.triggers, rng).images, rng)
        nothing, own = torch.full((len(images),), NO_CLASS), correlations(owner.model, images, owner.engine)
        return Marking.of(owner.model, Evidence(images, nothing, nothing, {"correlations": own}))

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        """One less the distance, as a share of the largest possible (a half)."""
        return 1 - 2 * float((correlations(model, evidence.images, engine) - evidence.aux["correlations"]).abs().mean())

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        return None if self.score(claim.evidence, claim.source, engine) > 0.999 else "the matrix is not the source's"

    def forge(self, forger: Forger) -> Forgery:
        triggers = easy_images(forger)
        return forger.claim(
            triggers, correlations=correlations(forger.owner.model, triggers.images, forger.owner.engine)
        )
