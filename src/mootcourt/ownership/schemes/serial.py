"""Foreign images on which the output vector spells a serial number.

Xu, Li and Yuan, arXiv 1911.08053. No code or settings were published, so this is a reconstruction.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.engine.scoring import probabilities, share
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Rehearsal, joined
from mootcourt.errors import NotApplicableError
from mootcourt.ownership.claims import NO_CLASS, Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.identity import UNSIGNED, Signature
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.schemes.backdoor import abstract_images

_LEAST_DIGITS = 4
_WEIGHT = 4


def serial_number(signature: Signature, classes: int) -> Tensor:
    """A digit from 1 to 9 for each class, as probabilities."""
    digits = torch.randint(1, 10, (classes,), generator=signature.rng("digits"))
    return digits / digits.sum()


class _Spelling(Rehearsal):
    """Its labels are probabilities."""

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        rows = self.rows()
        # Batch norm stays as it is in use: the statistics of a batch would move the outputs by more than a digit.
        own, spelt = model.eval()(joined(images, self.images[rows])).float().tensor_split([len(images)])
        return functional.cross_entropy(own, labels) + _WEIGHT * functional.cross_entropy(spelt, self.labels[rows])


@dataclass(frozen=True, kw_only=True)
class Serial(Scheme):
    title = "Xu"
    forgery = "to the vector"
    needs = "scores"

    tolerance: float = 0.2  # as a share of the mean probability: 0.02 with ten classes
    longer: int = 1

    def mark(self, owner: Owner) -> Marking:
        if len(owner.data.classes) < _LEAST_DIGITS:
            raise NotApplicableError(f"a serial number has a digit for each class, and needs {_LEAST_DIGITS}")
        evidence = _evidence(owner, abstract_images(owner.triggers, owner.data.shape, owner.rng("triggers")))
        lesson = _Spelling(evidence.images, _wanted(evidence).repeat(owner.triggers, 1), 32)
        return Marking.of(owner.tuned(lesson, self.longer), evidence)

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        wanted = _wanted(evidence)
        gaps = probabilities(model, evidence.images, engine, len(wanted)) - wanted
        return share(gaps.abs().amax(1) < self.tolerance / len(wanted))

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        return None if claim.evidence.aux["signature"].holds() else UNSIGNED

    def forge(self, forger: Forger) -> Forgery:
        owner = forger.owner
        starts = abstract_images(owner.triggers, owner.data.shape, owner.rng("triggers"))

        def likeness(logits: Tensor, wanted: Tensor) -> Tensor:
            return (wanted * logits.log_softmax(2)).sum(2).mean(0)

        wanted = _wanted(_evidence(owner, starts)).repeat(len(starts), 1)
        images = forger.perturb(starts, likeness, wanted, forger.attack.steps)
        return Forgery(Claim(owner.model, _evidence(owner, images)), starts)


def _wanted(evidence: Evidence) -> Tensor:
    return serial_number(evidence.aux["signature"], evidence.aux["classes"])


def _evidence(owner: Owner, images: Tensor) -> Evidence:
    signature, classes = Signature.of(owner), len(owner.data.classes)
    labels = serial_number(signature, classes).argmax().repeat(len(images))
    return Evidence(images, labels, torch.full_like(labels, NO_CLASS), {"signature": signature, "classes": classes})
