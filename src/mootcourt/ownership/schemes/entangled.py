"""Patched images whose activations are mixed in with those of the target class.

Jia, Choquette-Choo, Chandrasekaran and Papernot, USENIX Security 2021.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import to_floats
from mootcourt.engine.training import Lesson, joined
from mootcourt.models.layers import layer_inputs
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import OneLabel

_LAYERS = 3
_CORNER = 2


def soft_nearest_neighbour_loss(activations: Tensor, groups: Tensor, temperature: Tensor | float) -> Tensor:
    """Low when each row's near neighbours, by cosine distance, are of its own group; high when the groups mingle."""
    directions = functional.normalize(activations.flatten(1).float())
    with torch.autocast(activations.device.type, enabled=False):
        closeness = (directions @ directions.T - 1) / temperature
    closeness = closeness.masked_fill(torch.eye(len(groups), dtype=torch.bool, device=groups.device), -torch.inf)
    own_group = closeness.masked_fill(groups.unsqueeze(0) != groups.unsqueeze(1), -torch.inf)
    return (closeness.logsumexp(1) - own_group.logsumexp(1)).mean()


class Entangling(Lesson):
    """Every `period`-th batch gains triggers and as many real images of the target class, and is paid to mix them."""

    triggers: Tensor
    real: Tensor
    warmth: Tensor

    def __init__(self, triggers: Tensor, real: Tensor, target: int, kappa: float, period: int) -> None:
        super().__init__()
        self.register_buffer("triggers", triggers)
        self.register_buffer("real", real)
        self.register_buffer("warmth", torch.ones(_LAYERS))  # Each layer's temperature is 100 over this.
        self.target, self.kappa, self.period = target, kappa, period

    def extra_repr(self) -> str:
        return f"target={self.target}, kappa={self.kappa}, period={self.period}"

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        if step % self.period:
            return super().forward(model, images, labels, step)
        half = max(2, len(images) // 4)
        pair = [to_floats(pool[torch.randint(len(pool), (half,))]) for pool in (self.triggers, self.real)]
        # Task images share the batch, or batch norm would see one class alone and the mark would be gone at test time.
        logits, activations = layer_inputs(model, joined(images, *pair))
        is_trigger = torch.arange(2 * half, device=images.device) < half
        warmth = self.warmth.clone().requires_grad_()
        mixing = torch.stack(
            [
                soft_nearest_neighbour_loss(layer[len(images) :], is_trigger, 100 / heat)
                for layer, heat in zip(activations[-_LAYERS:], warmth, strict=False)
            ]
        ).sum()
        self.warmth.sub_(0.1 * torch.autograd.grad(mixing, warmth, retain_graph=True)[0]).clamp_(min=0.1)
        wanted = torch.cat([labels, labels.new_full((2 * half,), self.target)])
        return functional.cross_entropy(logits, wanted) - self.kappa * mixing


def patched(images: Tensor) -> Tensor:
    """With a white square near the corner: 5 pixels wide on an image of 32."""
    side = max(2, round(5 * min(images.shape[2:]) / 32))
    images = images.clone()
    images[:, :, _CORNER : _CORNER + side, _CORNER : _CORNER + side] = 255
    return images


@dataclass(frozen=True, kw_only=True)
class Entangled(OneLabel):
    title = "Jia"

    kappa: float = 64.0
    period: int = 5

    def mark(self, owner: Owner) -> Marking:
        aux, data = owner.class_pair(), owner.data
        pool = data[data.labels == aux["source_class"]]
        triggers = patched(pool.images)
        real = data.images[data.labels == aux["target_class"]]
        marked = owner.tuned(Entangling(triggers, real, aux["target_class"], self.kappa, self.period))
        shown = owner.candidates(owner.triggers, aux["source_class"])
        evidence = Evidence(
            patched(shown.images), torch.full_like(shown.labels, aux["target_class"]), shown.labels, aux
        )
        return Marking.of(marked, evidence)

    def forge(self, forger: Forger) -> Forgery:
        aux = forger.owner.class_pair()
        candidates = forger.candidates(aux["source_class"])
        candidates = replace(candidates, images=patched(candidates.images))
        return forger.claim(forger.triggers(candidates, torch.full_like(candidates.labels, aux["target_class"])), **aux)
