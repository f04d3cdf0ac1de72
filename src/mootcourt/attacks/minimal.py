"""Gradient attacks that seek the nearest adversarial image in L2. They search among 8-bit images."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from mootcourt.attacks.victim import Goal, Victim, dot, length, per_image, rounded, unit

_WORTHWHILE_GAIN = 0.95  # over the second half of a search
_OVERSHOOT, _SMOOTH_MISS = 0.01, 0.05  # as shares of the first hinge


class _Nearest:
    """For each image, the smallest change so far that reached the goal."""

    def __init__(self, images: Tensor) -> None:
        self.changes = torch.zeros_like(images)
        self.distances = torch.full((len(images),), torch.inf)

    def offer(self, rows: Tensor, changes: Tensor, distances: Tensor, reached: Tensor) -> None:
        better = reached & (distances < self.distances[rows])
        self.changes[rows[better]], self.distances[rows[better]] = changes[better], distances[better]


def _annealed(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def carlini_wagner(
    victim: Victim,
    images: Tensor,
    goal: Goal,
    rng: torch.Generator,
    *,
    confidence: float = 5.0,
    steps: int = 10,
    searches: int = 20,
) -> Tensor:
    """Minimise ‖δ‖² + c·max(margin + confidence, 0). Carlini and Wagner (2017).

    They bisect on c, and solve afresh for each value. Here each gradient step takes the c at which the hinge, made
    linear at the present point, ends at zero. An image leaves once a search's last steps land where that predicts.
    On a rough model they do not, and it goes on to searches of twice the `steps`, until one gains little.
    """
    goal = replace(goal, confidence=confidence)
    nearest, active = _Nearest(images), torch.arange(len(images))
    changes, push = torch.zeros_like(images), torch.ones(len(images))
    for search in range(searches):
        clean, aim, count, misses = images[active], goal[active], 2 * steps if search else steps, []
        for step in range(count):
            if step == count // 2:
                midway = nearest.distances[active]
            tried = rounded(clean + changes)
            hinge, slope = victim.shortfall_gradient(tried, aim)
            if not search and not step:
                scale = hinge.abs() + 0.1
            nearest.offer(active, changes, length(tried - clean).flatten(), hinge < 0)
            gap = hinge + _OVERSHOOT * scale[active]
            misses.append(gap.abs() / scale[active])
            # Straight-through gradients overstate a step's effect, so steps grow while they fall short.
            push = torch.where(hinge < 0, 1, (push * 1.15).clamp(max=8))
            decay = _annealed(0.5 / (1 + search), 0, step / count)
            free = slope * ((tried > 0) | (slope < 0)) * ((tried < 1) | (slope > 0))
            needed = per_image(push * gap) - decay * dot(slope, changes)
            longest = 0.5 + (0.5 + decay) * length(changes)
            stride = (needed / length(free).clamp(min=1e-30)).clamp(min=0).minimum(longest)
            changes = (clean + (1 - decay) * changes - stride * unit(free)).clamp_(0, 1) - clean
        after, rough = nearest.distances[active], torch.stack(misses[-3:]).mean(0) > _SMOOTH_MISS
        rough &= rough.float().mean() > 0.25  # A few misses on a smooth model are chance, and gain nothing.
        going = after.isinf() | (rough & (after < _WORTHWHILE_GAIN * midway) if search else rough)
        active, changes, push = active[going], changes[going], push[going]
        if not len(active):
            break
    # An image that never got to the confidence may still be misclassified, so it keeps its last try.
    unfinished = nearest.distances[active].isinf()
    nearest.changes[active[unfinished]] = changes[unfinished]
    return victim.settle(images, images + nearest.changes, goal)


def ddn(victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, steps: int = 100) -> Tensor:
    """Decoupled direction and norm. Rony et al. (2019)."""
    nearest, everyone = _Nearest(images), torch.arange(len(images))
    changes, radius = torch.zeros_like(images), per_image(torch.ones(len(images)))
    for step in range(steps):
        tried = rounded(images + changes)
        shortfall, slope = victim.shortfall_gradient(tried, goal)
        nearest.offer(everyone, changes, length(tried - images).flatten(), shortfall < 0)
        radius = radius * per_image(torch.where(shortfall < 0, 0.95, 1.05))
        changes = (images + radius * unit(changes - _annealed(1, 0.01, step / steps) * unit(slope))).clamp(
            0, 1
        ) - images
    return victim.settle(images, images + nearest.changes, goal)
