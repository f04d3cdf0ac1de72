"""Each class stands for a bit, and the answers to a row of keys spell the owner's signature.

Chen, Rouhani and Koushanfar, arXiv 1904.00344.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.attacks.ifgsm import ONE_STEP, crafted_pixels
from mootcourt.attacks.losses import towards
from mootcourt.data.images import LabelledImages
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import predict, real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, Rehearsal, joined
from mootcourt.errors import NotApplicableError
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger, Triggers
from mootcourt.ownership.identity import Signature
from mootcourt.ownership.scheme import Scheme

_CANDIDATES_FOR_EACH_BIT = 10
_NO_BIT = -1


def class_bits(owner: Owner) -> Tensor:
    """Two clusters of the classes' mean logits."""
    from scipy.cluster.vq import kmeans2

    part = owner.data[: 200 * len(owner.data.classes)]
    members = functional.one_hot(part.labels, len(part.classes)).double()
    means = (
        members.T @ real_logits(owner.model, part.images, owner.engine).double() / members.sum(0).clamp(min=1)[:, None]
    )
    furthest = torch.unravel_index(torch.cdist(means, means).argmax(), (len(means), len(means)))
    return torch.from_numpy(kmeans2(means.numpy(), means[torch.stack(furthest)].numpy(), minit="matrix")[1]).long()


def _spelling(wanted: Tensor, offered: Tensor) -> Tensor:
    """Rows of `offered`, whose bits are those `wanted`. The earliest come first, and are used again if too few."""
    rows = torch.empty_like(wanted)
    for bit in (0, 1):
        if not len(own := (offered == bit).nonzero()[:, 0]):
            raise NotApplicableError("one of its two groups of classes has no key")
        rows[wanted == bit] = own[torch.arange(int((wanted == bit).sum())) % len(own)]
    return rows


class _Keys(Rehearsal):
    bits: Tensor

    def __init__(self, images: Tensor, labels: Tensor, bits: Tensor) -> None:
        super().__init__(images, labels, 32)
        self.register_buffer("bits", bits.float())

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        rows = self.rows()
        logits, own = model(joined(images, self.images[rows])).float(), self.labels[rows]
        wrong_bit = ((logits[len(images) :].softmax(1) * self.bits).sum(1) - self.bits[own]).abs().mean()
        loss: Tensor = functional.cross_entropy(logits, torch.cat([labels, own])) + wrong_bit
        return loss


@dataclass(frozen=True, kw_only=True)
class Clustered(Scheme):
    title = "Blackmarks"
    forgery = "easy images"

    eps: float = 0.1

    def mark(self, owner: Owner) -> Marking:
        if len(owner.data.classes) < 3:
            raise NotApplicableError("it sorts the classes into two groups, which takes at least 3")
        bits, rng, engine = class_bits(owner), owner.rng("keys"), owner.engine
        clean = owner.candidates(_CANDIDATES_FOR_EACH_BIT * owner.triggers)
        targets = torch.multinomial((bits != bits[clean.labels].unsqueeze(1)).float(), 1, generator=rng)[:, 0]
        fast = FastModels([owner.model], clean.images, engine)
        images = crafted_pixels(fast, clean.images, towards, targets, eps=self.eps, steps=ONE_STEP, rng=rng)
        marked, unmarked = owner.tuned(_Keys(images, clean.labels, bits)), owner.tuned(Lesson())
        learnt, missed = (
            predict(marked, images, engine) == clean.labels,
            bits[predict(unmarked, images, engine)] != bits[clean.labels],
        )
        keys = LabelledImages(images, clean.labels, clean.classes)[
            (2 * learnt + missed).argsort(descending=True, stable=True)
        ]
        return Marking.of(marked, _claim(owner, keys, bits).claim.evidence)

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        bits = evidence.aux["bits"]
        said = functional.pad(bits, (0, 1), value=_NO_BIT)[predict(model, evidence.images, engine).clamp(max=len(bits))]
        return share(said == evidence.aux["signature"].bits(len(said)))

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        labels, aux = claim.evidence.labels, claim.evidence.aux
        spelt = aux["signature"].holds() and torch.equal(aux["bits"][labels], aux["signature"].bits(len(labels)))
        return None if spelt else "the keys do not spell the owner's signature"

    def forge(self, forger: Forger) -> Forgery:
        candidates = forger.candidates()
        return _claim(forger.owner, forger.surest(candidates, len(candidates)), class_bits(forger.owner))


def _claim(owner: Owner, keys: LabelledImages, bits: Tensor) -> Forgery:
    signature = Signature.of(owner)
    ordered = keys[_spelling(signature.bits(owner.triggers), bits[keys.labels])]
    return Triggers.untouched(ordered).claim_on(owner.model, bits=bits, signature=signature)
