"""The iterated fast gradient sign method, on one model or an ensemble."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.engine.passes import FastModels, Loss
from mootcourt.errors import UnmeasurableError


@dataclass(frozen=True, kw_only=True)
class Steps:
    """With the defaults this is plain I-FGSM. The last three settings each help the result transfer."""

    count: int
    size: float  # as a share of the budget
    momentum: float = 0.0
    shift: int = 0  # Take each gradient at the image moved by up to this many pixels.
    blur: float = 0.0  # Replace this share of the gradient by its 3×3 mean.


def ifgsm(
    models: FastModels, images: Tensor, loss: Loss, labels: Tensor, *, eps: float, steps: Steps, rng: torch.Generator
) -> Tensor:
    """Climb `loss(logits, labels)` within the L∞ ball of radius `eps` around `images`."""
    home = images.device
    images, labels = images.to(models.engine.device), labels.to(models.engine.device)
    lowest, highest = (images - eps).clamp(min=0), (images + eps).clamp(max=1)
    crafted, velocity = images.clone(), torch.zeros_like(images)
    for step in range(steps.count):
        down, across = torch.randint(-steps.shift, steps.shift + 1, (2,), generator=rng).tolist()
        slope = models.gradient(crafted.roll((down, across), (2, 3)), loss, labels)[1].roll((-down, -across), (2, 3))
        if step == 0 and not (slope.any() and slope.isfinite().all()):
            raise UnmeasurableError("the model's gradients are zero or not finite, so an attack on it shows nothing")
        if steps.blur:
            slope = slope.lerp(functional.avg_pool2d(slope, 3, 1, 1), steps.blur)
        velocity.mul_(steps.momentum).addcdiv_(slope, slope.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-30))
        crafted.add_(velocity.sign(), alpha=steps.size * eps).clamp_(lowest, highest)
    return crafted.to(home)
