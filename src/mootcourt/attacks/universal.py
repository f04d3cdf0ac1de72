"""One perturbation for all images. Moosavi-Dezfooli et al. (2017)."""

from collections.abc import Callable

import torch
from torch import Tensor

from mootcourt.attacks.budget import levels
from mootcourt.attacks.victim import Goal, Victim, length, unit
from mootcourt.data.images import to_floats

_BATCH = 64


def uap(
    victim: Victim,
    images: Tensor,
    goal: Goal,
    rng: torch.Generator,
    *,
    eps: float = 8 / 255,
    inner: Callable[[Victim, Tensor, Goal, torch.Generator], Tensor],
    steps: int = 30,
    fooling_rate: float = 0.8,
) -> Tensor:
    """The perturbation itself, C×H×W, in whole levels within `eps`.

    Each of up to `steps` passes runs `inner` on the images that still hold, and adds the changes that worked. The
    authors take one image at a time. Here a batch moves along its mean change, as far as that many unrelated changes
    would carry it, within a limit that shrinks so that later batches do not undo the earlier.
    """
    bound = levels(eps) / 255
    change = torch.zeros(1, *images.shape[1:])
    best, best_rate, updates = change, -1.0, 0
    for _ in range(steps):
        # Small sets still need several updates in a pass.
        for rows in torch.randperm(len(images), generator=rng).split(max(1, min(_BATCH, len(images) // 8))):
            moved = (to_floats(images[rows]) + change).clamp(0, 1)
            holding = ~goal[rows].reached(victim.logits(moved))
            if not holding.any():
                continue
            moved, aim = moved[holding], goal[rows[holding]]
            attacked = inner(victim, moved, aim, rng)
            worked = (attacked - moved)[aim.reached(victim.logits(attacked))]
            if len(worked):
                updates += 1
                stride = (length(worked).mean() * len(worked) ** 0.5).clamp(
                    max=bound * (change.numel() / updates) ** 0.5
                )
                change = (change + stride * unit(worked.mean(0, keepdim=True))).clamp(-bound, bound)
        whole = (change * 255).round() / 255
        answers = torch.cat([victim.logits((to_floats(part) + whole).clamp(0, 1)) for part in images.split(8 * _BATCH)])
        if (rate := float(goal.reached(answers).float().mean())) > best_rate:
            best, best_rate = whole, rate
        if rate >= fooling_rate or not change.any():
            break
    return best[0]
