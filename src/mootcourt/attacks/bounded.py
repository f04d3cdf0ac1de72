"""Attacks within an L∞ budget, for one model."""

import math

import torch
from torch import Tensor

from mootcourt.attacks.ifgsm import Steps, ifgsm
from mootcourt.attacks.losses import away_from, towards
from mootcourt.attacks.victim import Goal, Victim, per_image

_SAFE_MARGIN = 0.3  # in logits; enough that rounding seldom undoes a success


def _climb(
    victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, eps: float, steps: Steps, stop_early: bool = False
) -> Tensor:
    def finished(logits: Tensor, labels: Tensor) -> Tensor:
        return Goal(labels, goal.targeted, _SAFE_MARGIN).reached(logits[0])

    loss = towards if goal.targeted else away_from
    return ifgsm(
        victim.fast, images, loss, goal.labels, eps=eps, steps=steps, rng=rng, finished=finished if stop_early else None
    )


def fgsm(victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, eps: float = 8 / 255) -> Tensor:
    """Goodfellow, Shlens and Szegedy (2015)."""
    return _climb(victim, images, goal, rng, eps, Steps(count=1, size=1))


def pgd(
    victim: Victim,
    images: Tensor,
    goal: Goal,
    rng: torch.Generator,
    *,
    eps: float = 8 / 255,
    steps: int = 20,
    stop_early: bool = True,
) -> Tensor:
    """Madry et al. (2018). Stopping each image at its first success saves time, and weakens transfer."""
    return _climb(
        victim, images, goal, rng, eps, Steps(count=steps, size=max(0.25, 2.5 / steps), random_start=True), stop_early
    )


def momentum_diversity(
    victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, eps: float = 8 / 255, steps: int = 20
) -> Tensor:
    """Momentum (Dong et al., 2018) with input diversity (Xie et al., 2019): the best simple attack for transfer."""
    return _climb(victim, images, goal, rng, eps, Steps(count=steps, size=min(1, 2 / steps), momentum=1, resize=0.5))


def square(
    victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, eps: float = 8 / 255, steps: int = 1000
) -> Tensor:
    """Random search over squares, from scores alone. Andriushchenko et al. (2020)."""
    count, channels, height, width = images.shape

    def signs(*shape: int) -> Tensor:
        return eps * (2.0 * torch.randint(2, shape, generator=rng) - 1)

    crafted = (images + signs(count, channels, 1, width)).clamp(0, 1)
    shortfall = goal.shortfall(victim.logits(crafted)).nan_to_num(torch.inf)  # No answer is no success.
    for step in range(steps):
        active = (shortfall > -_SAFE_MARGIN).nonzero()[:, 0]
        if not len(active):
            break
        halvings = sum(step * 10_000 / steps > mark for mark in (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000))
        side = max(1, min(round(math.sqrt(0.8 / 2**halvings * height * width)), height - 1, width - 1))
        top, left = (int(torch.randint(extent - side + 1, (), generator=rng)) for extent in (height, width))
        window = (..., slice(top, top + side), slice(left, left + side))
        tried, clean, change = crafted[active], images[window][active], signs(len(active), channels, 1, 1)
        idle = ((clean + change).clamp(0, 1) == tried[window]).flatten(1).all(1)
        tried[window] = (clean + torch.where(per_image(idle), -change, change)).clamp(0, 1)
        found = goal[active].shortfall(victim.logits(tried))
        better = found < shortfall[active]
        crafted[active[better]], shortfall[active[better]] = tried[better], found[better]
    return crafted
