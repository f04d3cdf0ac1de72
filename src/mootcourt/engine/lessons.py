"""Losses that several kinds of training share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import LabelledImages
from mootcourt.engine.training import Lesson, joined


def by_row(images: Tensor) -> LabelledImages:
    """For a lesson that looks up what each image should give."""
    return LabelledImages(images, torch.arange(len(images)), ())


class AsInUse(Lesson):
    """Batch norm and dropout stay as they are in use."""

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        return super().forward(model.eval(), images, labels, step)


class Imitation(Lesson):
    """Its labels are row numbers, into the probabilities to learn."""

    chances: Tensor

    def __init__(self, chances: Tensor, temperature: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("chances", chances)
        self.temperature = temperature

    def extra_repr(self) -> str:
        return f"temperature={self.temperature}"

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        return self.temperature**2 * functional.cross_entropy(model(images) / self.temperature, self.chances[labels])


class Hardening(Lesson):
    """Adversarial training: a `share` of each batch gets PGD from a random start, at each of the `radii` in turn.

    The model changes at every step, so the engine's fast copies would not serve.
    """

    def __init__(self, radii: Sequence[float], *, share: float, steps: int) -> None:
        super().__init__()
        self.radii, self.share, self.steps = radii, share, steps

    def extra_repr(self) -> str:
        return f"{self.radii}, share={self.share}, steps={self.steps}"

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        radius, count = self.radii[step % len(self.radii)], max(2, round(self.share * len(images)))
        clean = images[:count]
        crafted = clean + radius * (2 * torch.rand_like(clean) - 1)
        for _ in range(self.steps):
            loss = functional.cross_entropy(model(crafted.requires_grad_()), labels[:count])
            moved = crafted.detach() + 1.25 * radius / self.steps * torch.autograd.grad(loss, crafted)[0].sign()
            crafted = moved.clamp(clean - radius, clean + radius).clamp(0, 1)
        return super().forward(model, joined(crafted, images[count:]), labels, step)
