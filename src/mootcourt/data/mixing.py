"""New images from parts of old ones."""

import torch
from torch import Tensor


def cut_and_mixed(images: Tensor, rng: torch.Generator) -> Tensor:
    """CutMix: a random box in each image, of a ninth to a half of its area, comes from another."""
    sides = 0.33 + 0.38 * torch.rand(len(images), 1, generator=rng)
    spans = []
    for length in images.shape[2:]:
        offsets = torch.arange(length) / length - (1 - sides) * torch.rand(len(images), 1, generator=rng)
        spans.append((offsets >= 0) & (offsets < sides))
    inside = spans[0][:, None, :, None] & spans[1][:, None, None, :]
    return torch.where(inside, images[torch.randperm(len(images), generator=rng)], images)
