"""The iterated fast gradient sign method, on one model or an ensemble."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.attacks.budget import valid_images
from mootcourt.data.images import to_floats
from mootcourt.engine.passes import FastModels, Loss


@dataclass(frozen=True, kw_only=True)
class Steps:
    """With the defaults this is plain I-FGSM. The last four settings each help the result transfer."""

    count: int
    size: float  # as a share of the budget
    random_start: bool = False
    momentum: float = 0.0
    shift: int = 0  # Take each gradient at the image moved by up to this many pixels.
    resize: float = 0.0  # the chance of taking a gradient at a slightly shrunken image, on black
    blur: float = 0.0  # Replace this share of the gradient by its 3×3 mean.


ONE_STEP = Steps(count=1, size=1.0)


def ifgsm(
    models: FastModels,
    images: Tensor,
    loss: Loss,
    labels: Tensor,
    *,
    eps: float,
    steps: Steps,
    rng: torch.Generator,
    finished: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """Climb `loss(logits, labels)` within the L∞ ball of radius `eps` around `images`.

    An image leaves the batch once `finished(logits, labels)` holds for it.
    """
    home = images.device
    images, labels = images.to(models.engine.device), labels.to(models.engine.device)
    lowest, highest = (images - eps).clamp_(min=0), (images + eps).clamp_(max=1)
    crafted = images.clone()
    if steps.random_start:
        crafted.add_(torch.rand(images.shape, generator=rng).to(images.device) - 0.5, alpha=2 * eps).clamp_(0, 1)
    result, rows, velocity = torch.empty_like(images), torch.arange(len(images), device=images.device), None
    for _ in range(steps.count):
        logits, slope = _varied_gradient(models, crafted, loss, labels, steps, rng)
        if steps.blur:
            slope = slope.lerp(functional.avg_pool2d(slope, 3, 1, 1), steps.blur)
        if steps.momentum:
            size = slope.abs().mean((1, 2, 3), keepdim=True).clamp(min=1e-30)
            velocity = slope / size if velocity is None else velocity.mul_(steps.momentum).addcdiv_(slope, size)
            slope = velocity
        if finished and (done := finished(logits, labels)).any():
            result[rows[done]] = crafted[done]
            rows, crafted, labels, lowest, highest, slope = (
                part[~done] for part in (rows, crafted, labels, lowest, highest, slope)
            )
            velocity = slope
            if not len(rows):
                break
        crafted.add_(slope.sign(), alpha=steps.size * eps).clamp_(lowest, highest)
    result[rows] = crafted
    return result.to(home)


def crafted_pixels(
    models: FastModels,
    pixels: Tensor,
    loss: Loss,
    labels: Tensor,
    *,
    eps: float,
    steps: Steps,
    rng: torch.Generator,
    finished: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """The same, from 8-bit images to 8-bit images."""
    crafted = ifgsm(models, to_floats(pixels), loss, labels, eps=eps, steps=steps, rng=rng, finished=finished)
    return valid_images(crafted, pixels, eps)


def _varied_gradient(
    models: FastModels, images: Tensor, loss: Loss, labels: Tensor, steps: Steps, rng: torch.Generator
) -> tuple[Tensor, Tensor]:
    if steps.shift:
        down, across = torch.randint(-steps.shift, steps.shift + 1, (2,), generator=rng).tolist()
        logits, slope = _varied_gradient(
            models, images.roll((down, across), (2, 3)), loss, labels, replace(steps, shift=0), rng
        )
        return logits, slope.roll((-down, -across), (2, 3))
    if not steps.resize or torch.rand((), generator=rng) >= steps.resize:
        return models.gradient(images, loss, labels)
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        varied = _resized(images, rng)
        logits, slope = models.gradient(varied, loss, labels)
        return logits, torch.autograd.grad(varied, images, slope)[0]


def _resized(images: Tensor, rng: torch.Generator) -> Tensor:
    """Enlarge by up to a tenth, pad at a random offset to a tenth more, and shrink back."""
    growth, down, across = torch.rand(3, generator=rng).tolist()
    sizes: list[int] = []
    padding: list[int] = []
    for side, offset in zip(images.shape[2:], (down, across), strict=True):
        room = max(1, side // 10)
        added = int(growth * room)
        before = int(offset * (room - added + 1))
        sizes.append(side + added)
        padding = [before, room - added - before, *padding]
    padded = functional.pad(functional.interpolate(images, sizes, mode="bilinear"), padding)
    return functional.interpolate(padded, images.shape[2:], mode="bilinear")
