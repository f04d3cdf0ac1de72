"""JSMA (Papernot et al., 2016), by the rule that Shrestha and Grossmann's results come from."""

import torch
from torch import Tensor

from mootcourt.attacks.victim import Goal, Victim
from mootcourt.data.images import wrong_labels


def jsma(
    victim: Victim, images: Tensor, goal: Goal, rng: torch.Generator, *, theta: float = 0.3, gamma: float = 0.05
) -> Tensor:
    """Raise by `theta` the two values that most help the target, until it wins or a share `gamma` has changed.

    Without targets, each image draws a wrong class and aims for that. A step is one backward pass.
    """
    if not goal.targeted:
        classes = victim.logits(images[:1]).shape[1]
        goal = Goal(wrong_labels(goal.labels, classes, rng), True)
    rise, most = max(1, round(255 * theta)), int(gamma * images[0].numel())
    clean = (images * 255).round().flatten(1)
    levels, changed = clean.clone(), torch.zeros(len(images), dtype=torch.long)
    active = torch.arange(len(images))
    while len(active):
        current = levels[active]
        batch = (current / 255).view(-1, *images.shape[1:])
        logits, slope = victim.fast.gradient(
            batch, lambda logits, own: logits[0].gather(1, own.unsqueeze(1)), goal.labels[active]
        )
        won = goal[active].reached(logits[0])
        if won.any():
            won[won.clone()] = goal[active[won]].reached(victim.real(batch[won]))
        saliency, chosen = slope.flatten(1).masked_fill_(current >= 255, -torch.inf).topk(2)
        values = current.gather(1, chosen)
        changed[active] += (values == clean[active.unsqueeze(1), chosen]).sum(1)
        going = ~won & (saliency[:, 1] > -torch.inf) & (changed[active] <= most)
        active = active[going]
        levels[active.unsqueeze(1), chosen[going]] = (values[going] + rise).clamp(max=255)
    return (levels / 255).view(images.shape)
