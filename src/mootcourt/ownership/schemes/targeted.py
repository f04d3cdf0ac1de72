"""Pairs of images whose outputs are alike or unlike, bit by bit, as a registered signature says.

Shao, Zhu, Li, Yao, Zhang and Qin, arXiv 2501.15509 (FIT-ModelDiff). The settings are a reconstruction.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.attacks.budget import doubling
from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.attacks.losses import towards
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import untargeted
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.identity import UNSIGNED, Signature
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.schemes.conferrable import COPYING

_OFFSET, _MARGIN = 0.5, 0.4
_GUESSING = 1e-9


def _likeness(first: Tensor, second: Tensor) -> Tensor:
    """From logits. Its sign is the bit."""
    return functional.cosine_similarity(first.softmax(-1), second.softmax(-1), dim=-1) - _OFFSET


@dataclass(frozen=True, kw_only=True)
class TargetedPrint(Scheme):
    """The evidence's labels are the source's answers. Its covers are in `aux`."""

    title = "FIT-Print"
    forgery = "bit by bit"
    needs = "scores"
    deploys_model_as_is = True
    takes_any_triggers = False

    bits: int = 256
    copies: int = 3
    copying: Recipe = COPYING
    eps: float = 16 / 255
    steps: int = 100

    def threshold(self) -> float:
        from scipy.stats import binom

        return float(binom.isf(_GUESSING, self.bits, 0.5)) / self.bits

    def mark(self, owner: Owner) -> Marking:
        signature, drawn = Signature.of(owner), owner.candidates(self.bits)
        covers = drawn[torch.arange(self.bits) % len(drawn)]
        models = FastModels([owner.model, *owner.copies(self.copies, self.copying)], covers.images, owner.engine)
        before, signs = models.logits(covers.images), 2 * signature.bits(self.bits) - 1

        def margins(logits: Tensor, rows: Tensor) -> Tensor:
            return signs.to(rows.device)[rows] * _likeness(logits, before.to(rows.device)[:, rows])

        def is_set(logits: Tensor, rows: Tensor) -> Tensor:
            return (margins(logits, rows) >= _MARGIN).all(0)

        def hinge(logits: Tensor, rows: Tensor) -> Tensor:
            return -(_MARGIN - margins(logits, rows)).relu().mean(0)

        # Each image stops once it has its margin, which keeps the changes small. Alike outputs have no gradient, so
        # the start is random.
        images, rows, rng = covers.images.clone(), (signs < 0).nonzero()[:, 0], owner.rng("steps")
        steps = Steps(count=self.steps, size=2.5 / self.steps, random_start=True)
        for eps in doubling(self.eps):
            images[rows] = crafted_pixels(
                models, covers.images[rows], hinge, rows, eps=eps, steps=steps, rng=rng, finished=is_set
            )
            if not len(rows := rows[~is_set(models.logits(images[rows]), rows)]):
                break
        labels, aux = models.logits(images)[0].argmax(1), {"signature": signature, "covers": covers.images}
        return Marking.of(owner.model, Evidence(images, labels, covers.labels, aux))

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        """One less the bit error rate."""
        likeness = _likeness(*(real_logits(model, each, engine) for each in (evidence.images, evidence.aux["covers"])))
        return share((2 * evidence.aux["signature"].bits(self.bits) - 1) * likeness > 0)

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        return None if claim.evidence.aux["signature"].holds() else UNSIGNED

    def forge(self, forger: Forger) -> Forgery:
        """An alike pair is one image twice. An unlike one is pushed into its class, and out of it, for every model."""
        signature, triggers = Signature.of(forger.owner), untargeted(forger)
        alike, clean = signature.bits(self.bits) == 1, triggers.originals
        rows = ((~alike).cumsum(0) - 1) % len(clean)
        covers = forger.perturb(clean.images, towards, clean.labels, forger.attack.steps)[rows]
        images, labels = triggers.images[rows], torch.where(alike, clean.labels[rows], triggers.labels[rows])
        images[alike] = covers[alike]
        evidence = Evidence(images, labels, clean.labels[rows], {"signature": signature, "covers": covers})
        return Forgery(Claim(forger.owner.model, evidence), clean.images[rows])
