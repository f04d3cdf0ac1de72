"""Attacks that see labels only. They walk from an adversarial image along the boundary, towards the original."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.attacks.victim import Goal, Victim, dot, length, per_image, rounded, unit
from mootcourt.models.conventions import labels_of

_NOISE_STARTS = 100
_BISECTIONS = 10
_PIXELS_AT_ONCE = 2**21


def _starts(victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """An adversarial start for each image that has one: noise if possible, or else another of the images."""
    pool = torch.cat(
        [rounded(torch.rand(min(_NOISE_STARTS, 4 + len(images)), *images.shape[1:], generator=rng)), images]
    )
    noise = len(pool) - len(images)
    each_image = Goal(goal.labels.unsqueeze(1), goal.targeted)
    answers = labels_of(victim.real(pool[:noise]))
    if not each_image.met_by(answers).any(1).all():
        answers = torch.cat([answers, labels_of(victim.real(images))])
    suits = each_image.met_by(answers)
    preference = torch.rand(suits.shape, generator=rng) + 1 + (torch.arange(len(answers)) < noise)
    return pool[(suits * preference).argmax(1)], suits.any(1)


def _bisect(victim: Victim, images: Tensor, adversarial: Tensor, goal: Goal) -> Tensor:
    inside, outside = torch.zeros(len(images)), torch.ones(len(images))
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        reached = goal.reached(victim.logits(images.lerp(adversarial, per_image(middle))))
        inside, outside = torch.where(reached, inside, middle), torch.where(reached, middle, outside)
    return images.lerp(adversarial, per_image(outside))


def _from_starts(
    victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, walk: Callable[[Tensor, Tensor, Goal], Tensor]
) -> Tensor:
    starts, found = _starts(victim, images, goal, rng)
    crafted = images.clone()
    if found.any():
        images, starts, goal = images[found], starts[found], goal[found]
        ends = victim.settle(images, walk(images, _bisect(victim, images, starts, goal), goal), goal)
        crafted[found] = torch.where(per_image(goal.reached(victim.real(rounded(ends)))), ends, starts)
    return crafted


def boundary(
    victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, steps: int = 250, grain: int = 2
) -> Tensor:
    """Brendel, Rauber and Bethge (2018), with one query a step.

    A step goes at right angles to the line home, and then towards home by an amount tied to its length. That leaves
    one step size for each image, which adapts to keep a quarter of its steps. Directions are noise in blocks of
    `grain` pixels, which needs fewer queries than noise in single pixels.
    """

    def walk(images: Tensor, points: Tensor, goal: Goal) -> Tensor:
        count, channels, height, width = images.shape
        coarse = count, channels, -(-height // grain), -(-width // grain)
        changes, size = points - images, per_image(torch.full((count,), 0.1))
        for _ in range(steps):
            noise = functional.interpolate(torch.rand(coarse, generator=rng).sub_(0.5), (height, width))
            distance = length(changes).clamp(min=1e-12)
            along = dot(noise, changes) / distance**2
            stride = size * distance / (length(noise) ** 2 - (along * distance) ** 2).clamp(min=1e-12).sqrt()
            shrink = 1 / (1 + size**2)
            tried = images.addcmul(changes, shrink * (1 - stride * along)).addcmul_(noise, shrink * stride).clamp_(0, 1)
            kept = per_image(goal.reached(victim.logits(tried)))
            changes.lerp_(tried.sub_(images), kept.float())
            size = (size * torch.where(kept, 1.09, 0.97)).clamp(0.01, 0.5)
        return images + changes

    return _from_starts(victim, images, goal, rng, walk)


def hop_skip_jump(victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, steps: int = 10) -> Tensor:
    """Chen, Jordan and Wainwright (2020). Round i estimates the boundary's normal from 100√i queries."""

    def normal(points: Tensor, goal: Goal, radius: Tensor, probes: int) -> Tensor:
        weighted, plain, votes = torch.zeros_like(points), torch.zeros_like(points), torch.zeros(len(points))
        for group in torch.arange(probes).split(max(1, _PIXELS_AT_ONCE // points.numel())):
            noise = unit(torch.randn(len(group) * len(points), *points.shape[1:], generator=rng))
            tried = (points + radius * noise.view(-1, *points.shape)).clamp(0, 1)
            reached = goal[torch.arange(len(points)).repeat(len(group))].reached(victim.logits(tried.flatten(0, 1)))
            signs, moves = 2.0 * reached.view(len(group), -1) - 1, tried - points
            weighted += (signs[..., None, None, None] * moves).sum(0)
            plain += moves.sum(0)
            votes += signs.sum(0)
        return unit(weighted - per_image(torch.where(votes.abs() < probes, votes / probes, 0)) * plain)

    def walk(images: Tensor, points: Tensor, goal: Goal) -> Tensor:
        for number in range(1, steps + 1):
            distance = length(points - images)
            # The authors' far smaller radius would be lost in the rounding of a quantized model or a fast copy.
            direction = normal(points, goal, distance / 5, round(100 * math.sqrt(number)))
            stride, jumped, pending = distance / math.sqrt(number), points.clone(), torch.arange(len(points))
            for halving in range(_BISECTIONS):
                tried = (points + stride / 2**halving * direction)[pending].clamp(0, 1)
                reached = goal[pending].reached(victim.logits(tried))
                jumped[pending[reached]] = tried[reached]
                if not len(pending := pending[~reached]):
                    break
            found = _bisect(victim, images, jumped, goal)
            points = torch.where(length(found - images) < distance, found, points)
        return points

    return _from_starts(victim, images, goal, rng, walk)
