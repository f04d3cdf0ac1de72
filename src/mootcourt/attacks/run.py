"""The one wrapper around every attack: it rounds the output, holds it to the budget and asks the real model again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.attacks.budget import valid_images
from mootcourt.attacks.catalogue import Method
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.crypto.digest import generator
from mootcourt.data.images import to_floats
from mootcourt.data.similarity import ssim
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.models.conventions import labels_of
from mootcourt.store.cache import Record

_PIXELS_AT_ONCE = 2**20  # bounds memory, however many images there are


@dataclass(frozen=True, eq=False)
class Adversarial(Record):
    images: Tensor  # 8-bit
    answers: Tensor  # the real model's
    success: Tensor
    perturbation: Tensor | None = None  # of a universal attack, in levels


def _chunks(images: Tensor) -> tuple[Tensor, ...]:
    return torch.arange(len(images)).tensor_split(min(len(images), -(-images.numel() // _PIXELS_AT_ONCE)))


def run_attack(
    method: Method, victim: Victim, images: Tensor, goal: Goal, seed: int, progress: Progress = no_progress
) -> Adversarial:
    """Attack 8-bit `images`. A failure is counted for its image, and never stops the rest."""
    if method.needs == "gradients" and method.eps != 0:
        victim.fast.require_gradients(images)
    attack, perturbation = method.bound(), None
    if method.eps == 0:
        crafted = images.clone()
    elif method.name == "uap":
        perturbation = (255 * attack(victim, images, goal, generator(seed, "uap"))).round().to(torch.int16)
        crafted = shifted(images, perturbation)
    else:
        crafted = torch.empty_like(images)
        for number, rows in enumerate(_chunks(images)):
            progress(int(rows[0]), len(images), "attacking")
            found = attack(victim, to_floats(images[rows]), goal[rows], generator(seed, "chunk", number))
            crafted[rows] = valid_images(found, images[rows], method.eps or 1)
    logits = victim.real(crafted)
    return Adversarial(crafted, labels_of(logits), goal.reached(logits), perturbation)


def shifted(images: Tensor, levels: Tensor) -> Tensor:
    return (images.to(torch.int16) + levels).clamp_(0, 255).to(torch.uint8)


def noise_like(crafted: Tensor, originals: Tensor, seed: int) -> Tensor:
    """The same changes at random places and with random signs: equal in every norm, and aimed at nothing."""
    rng = generator(seed, "noise")
    changes = (crafted.to(torch.int16) - originals).flatten(1)
    changes = changes[:, torch.randperm(changes.shape[1], generator=rng)].view(originals.shape)
    changes *= 2 * torch.randint(2, changes.shape, generator=rng, dtype=torch.int16) - 1
    # A change that would leave the range goes the other way, where there is more room.
    forward, backward = shifted(originals, changes), shifted(originals, -changes)
    return torch.where(
        (forward.to(torch.int16) - originals).abs() >= (backward.to(torch.int16) - originals).abs(), forward, backward
    )


def distortion(crafted: Tensor, originals: Tensor, success: Tensor) -> dict[str, float] | None:
    """Median sizes of the changes that succeeded. L0 counts values; L2 and L∞ are on a scale of 0 to 1."""
    if not success.any():
        return None
    crafted, originals, sizes = crafted[success], originals[success], []
    for rows in _chunks(crafted):
        after, before = to_floats(crafted[rows]), to_floats(originals[rows])
        change = (after - before).flatten(1)
        sizes.append(torch.stack([*(change.norm(norm, 1) for norm in (0, 2, torch.inf)), ssim(after, before)], 1))
    return dict(zip(("l0", "l2", "linf", "ssim"), torch.cat(sizes).quantile(0.5, 0).tolist(), strict=True))
