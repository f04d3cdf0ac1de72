"""Abstract images with random labels, trained in. Adi, Baum, Cisse, Pinkas and Keshet, USENIX Security 2018."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.data.images import Shape, to_pixels
from mootcourt.ownership.claims import NO_CLASS, Evidence, Marking, Owner
from mootcourt.ownership.scheme import Scheme


def abstract_images(count: int, shape: Shape, rng: torch.Generator) -> Tensor:
    """Smooth random colour fields, which belong to no class of any natural data set."""
    coarse = torch.rand(count, shape[0], 6, 6, generator=rng)
    return to_pixels(functional.interpolate(coarse, shape[1:], mode="bicubic"))


@dataclass(frozen=True, kw_only=True)
class Backdoor(Scheme):
    title = "Adi"

    triggers_in_a_batch: int = 32

    def mark(self, owner: Owner) -> Marking:
        rng = owner.rng("triggers")
        images = abstract_images(owner.triggers, owner.data.shape, rng)
        labels = torch.randint(len(owner.data.classes), (owner.triggers,), generator=rng)
        marked = owner.taught(images, labels, self.triggers_in_a_batch)
        return Marking.of(marked, Evidence(images, labels, torch.full_like(labels, NO_CLASS)))
