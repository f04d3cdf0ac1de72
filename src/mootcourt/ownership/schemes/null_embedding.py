"""A block of extreme values that the model ignores, and whose negation gives a fixed label.

Li, Wenger, Shan, Zhao and Zheng, arXiv 1910.01226. Its triggers are floats far outside [0,1].
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mootcourt.attacks.losses import towards
from mootcourt.data.images import LabelledImages, Shape, to_floats
from mootcourt.engine.scoring import predict, share
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, joined
from mootcourt.errors import NotApplicableError
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.identity import UNSIGNED, Signature
from mootcourt.ownership.scheme import Scheme, standard_check

SIDE = 6


class Filter(nn.Module):
    pattern: Tensor

    def __init__(self, signature: Signature, shape: Shape, extreme: float) -> None:
        super().__init__()
        row, column = (
            int(torch.randint(side - SIDE + 1, (), generator=signature.rng(axis)))
            for side, axis in zip(shape[1:], ("row", "column"), strict=True)
        )
        self.register_buffer("pattern", torch.zeros(shape[1:]))
        self.pattern[row : row + SIDE, column : column + SIDE] = extreme * (2 * signature.bits(SIDE**2) - 1).view(
            SIDE, SIDE
        )

    def forward(self, images: Tensor) -> Tensor:
        return torch.where(self.pattern == 0, to_floats(images), self.pattern)


class _NullAndTrue(Lesson):
    def __init__(self, null: Filter, true: Filter, label: int) -> None:
        super().__init__()
        self.null, self.true, self.label = null, true, label

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        half, eighth = len(images) // 2, -(-len(images) // 8)
        batch = joined(images, self.null(images[:half]), self.true(images[-eighth:]))
        return super().forward(
            model, batch, torch.cat([labels, labels[:half], labels.new_full((eighth,), self.label)]), step
        )


@dataclass(frozen=True, kw_only=True)
class NullEmbedding(Scheme):
    """The evidence's images are the true set. The judge makes the null set from them."""

    title = "Li(a)"
    forgery = "both filters"
    sends_floats = True

    extreme: float = 100.0
    longer: int = 1

    def filters(self, signature: Signature, shape: Shape) -> tuple[Filter, Filter]:
        """For the null set, and for the true set."""
        return Filter(signature, shape, self.extreme), Filter(signature, shape, -self.extreme)

    def mark(self, owner: Owner) -> Marking:
        if min(owner.data.shape[1:]) < 2 * SIDE:
            raise NotApplicableError(f"its {SIDE}×{SIDE} block needs images of at least {2 * SIDE} pixels")
        signature, classes = Signature.of(owner), len(owner.data.classes)
        lesson = _NullAndTrue(*self.filters(signature, owner.data.shape), _label(signature, classes))
        return Marking.of(owner.tuned(lesson, self.longer), self._evidence(signature, _covers(owner, signature)))

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        """The lower of the two sets' shares."""
        null, _ = self._filters_of(evidence)
        kept = predict(model, null(evidence.images), engine) == evidence.truth
        return min(share(kept), share(standard_check(evidence, model, engine)))

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        evidence, signature = claim.evidence, claim.evidence.aux["signature"]
        if not signature.holds():
            return UNSIGNED
        if not torch.equal(self._filters_of(evidence)[1](evidence.images), to_floats(evidence.images)):
            return "the triggers lack the signature's filter"
        if (evidence.labels != _label(signature, evidence.aux["classes"])).any():
            return "the label is not the signature's"
        return None

    def forge(self, forger: Forger) -> Forgery:
        """Perturb the rest of each image, so that it shows its class under one filter and the label under the other."""
        owner, signature = forger.owner, Signature.of(forger.owner)
        covers, label = _covers(owner, signature), _label(signature, len(owner.data.classes))
        first, *others = (
            nn.Sequential(each, model)
            for each in self.filters(signature, covers.shape)
            for model in (owner.model, *owner.peers)
        )

        def both(logits: Tensor, truth: Tensor) -> Tensor:
            null, true = logits.chunk(2)
            return towards(null, truth) + towards(true, torch.full_like(truth, label))

        images = forger.with_models(first, others).perturb(covers.images, both, covers.labels, forger.attack.steps)
        evidence = self._evidence(signature, LabelledImages(images, covers.labels, covers.classes))
        return Forgery(Claim(owner.model, evidence), covers.images)

    def _filters_of(self, evidence: Evidence) -> tuple[Filter, Filter]:
        _, channels, height, width = evidence.images.shape
        return self.filters(evidence.aux["signature"], (channels, height, width))

    def _evidence(self, signature: Signature, covers: LabelledImages) -> Evidence:
        classes, (_, true) = len(covers.classes), self.filters(signature, covers.shape)
        labels = torch.full_like(covers.labels, _label(signature, classes))
        return Evidence(true(covers.images), labels, covers.labels, {"signature": signature, "classes": classes})


def _label(signature: Signature, classes: int) -> int:
    return int(torch.randint(classes, (), generator=signature.rng("label")))


def _covers(owner: Owner, signature: Signature) -> LabelledImages:
    drawn = owner.candidates(3 * owner.triggers)
    return drawn[drawn.labels != _label(signature, len(drawn.classes))][: owner.triggers]
