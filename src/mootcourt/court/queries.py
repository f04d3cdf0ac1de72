"""Which images the judge asks about. They are its own, and are chosen without sight of the draw."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.court.reference import Reading
from mootcourt.court.tilt import best_mixture
from mootcourt.data.images import LabelledImages

_VIEWS, _MOST_VIEWS = 3, 6
_MIRROR_TRIAL = 256
_MOVES = ((0, 0), (0, 0), (1, 1), (-1, -1), (-1, 1), (1, -1))  # Every second view is mirrored, where that suits.


@dataclass(frozen=True, eq=False)
class Queries:
    images: Tensor
    truth: Tensor
    reading: Reading


def survives_mirroring(before: Tensor, after: Tensor) -> bool:
    """From a model's logits. Photographs do, and digits do not."""
    return bool((before.argmax(1) == after.argmax(1)).float().mean() > 0.75)


def choose(pool: LabelledImages, reference: Callable[[Tensor], Reading], budget: int) -> Queries:
    """A tilt shows in a label only near a boundary, so it asks the least certain images; if they are few, in views."""
    reading, trial = reference(pool.images), slice(_MIRROR_TRIAL)
    doubt = -best_mixture(reading.opinions, pool.labels)(reading.opinions).square().sum(1)
    kept = doubt.argsort(descending=True, stable=True)[: min(budget, max(-(-budget // _VIEWS), len(pool) // 2))]
    mirror = survives_mirroring(reading.logits[trial], reference(pool.images[trial].flip(3)).logits)
    originals, reading, step = pool.images[kept], reading[kept], max(1, min(pool.shape[1:]) // 16)

    views = []
    for number, (down, across) in enumerate(_MOVES[: min(_MOST_VIEWS, -(-budget // len(kept)))]):
        view = originals.flip(3) if mirror and number % 2 else originals
        down, across = (step * move for move in ((0, 1) if number == 1 and not mirror else (down, across)))
        views.append(functional.pad(view, (across, -across, down, -down), mode="replicate"))
    images = torch.cat(views)[:budget]
    if len(images) > len(kept):
        reading += reference(images[len(kept) :])
    return Queries(images, pool.labels[kept].repeat(len(views))[:budget], reading)
