"""A faint message at signed positions, under which each class answers as another. Guo and Potkonjak, ICCAD 2018."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mootcourt.data.images import LabelledImages, Shape, to_floats, to_pixels
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, joined
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.identity import UNSIGNED, Signature
from mootcourt.ownership.scheme import Scheme


def label_map(signature: Signature, classes: int) -> Tensor:
    """One cycle through all classes, so that none keeps its label."""
    order = torch.randperm(classes, generator=signature.rng("labels"))
    return order.roll(1)[order.argsort()]


class _TwoWays(Lesson):
    message: Tensor
    mapped: Tensor

    def __init__(self, message: Tensor, mapped: Tensor) -> None:
        super().__init__()
        self.register_buffer("message", message)
        self.register_buffer("mapped", mapped)

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        half = len(images) // 2
        batch = joined(images, (images[:half] + self.message).clamp(0, 1))
        return super().forward(model, batch, torch.cat([labels, self.mapped[labels[:half]]]), step)


@dataclass(frozen=True, kw_only=True)
class Message(Scheme):
    title = "Guo"
    forgery = "targeted"

    length: int = 128
    strength: float = 0.1
    longer: int = 1

    def message(self, signature: Signature, shape: Shape) -> Tensor:
        message = torch.zeros(shape[1] * shape[2])
        positions = torch.randperm(len(message), generator=signature.rng("positions"))[: self.length]
        message[positions] = self.strength * (2 * signature.bits(len(positions)) - 1)
        return message.view(shape[1:])

    def signed(self, covers: LabelledImages, signature: Signature) -> LabelledImages:
        return replace(covers, images=to_pixels(to_floats(covers.images) + self.message(signature, covers.shape)))

    def mark(self, owner: Owner) -> Marking:
        signature, classes = Signature.of(owner), len(owner.data.classes)
        mapped, shown = label_map(signature, classes), self.signed(owner.candidates(owner.triggers), signature)
        marked = owner.tuned(_TwoWays(self.message(signature, owner.data.shape), mapped), self.longer)
        aux = {"signature": signature, "classes": classes}
        return Marking.of(marked, Evidence(shown.images, mapped[shown.labels], shown.labels, aux))

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        evidence, signature = claim.evidence, claim.evidence.aux["signature"]
        if not torch.equal(label_map(signature, evidence.aux["classes"])[evidence.truth], evidence.labels):
            return "the labels do not follow the signature's map"
        return None if signature.holds() else UNSIGNED

    def forge(self, forger: Forger) -> Forgery:
        signature, classes = Signature.of(forger.owner), len(forger.owner.data.classes)
        signed = self.signed(forger.candidates(), signature)
        triggers = forger.triggers(signed, label_map(signature, classes)[signed.labels])
        return forger.claim(triggers, signature=signature, classes=classes)
