"""Thefts that serve the stolen model as it is, and change the queries or the answers."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import to_floats, to_pixels
from mootcourt.ownership.thefts.thief import Thief

_COMPONENTS, _FITTED_IMAGES, _REFUSED = 32, 2000, 0.01


class Change(nn.Module):
    """Gradients pass straight through, for the schemes that need them."""

    def changed(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.changed(images.detach().float().cpu()).to(images) + (images - images.detach())


def behind(change: Change, thief: Thief) -> nn.Module:
    return nn.Sequential(change, thief.copy())


class Jpeg(Change):
    def changed(self, images: Tensor) -> Tensor:
        decoded = []
        for pixels in to_pixels(images).permute(0, 2, 3, 1).squeeze(3).numpy():
            Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=65)
            decoded.append(np.atleast_3d(np.asarray(Image.open(file))))
        return to_floats(torch.from_numpy(np.stack(decoded)).permute(0, 3, 1, 2))


class Noise(Change):
    def changed(self, images: Tensor) -> Tensor:
        return (images + 0.03 * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))).clamp(0, 1)


class Blur(Change):
    def changed(self, images: Tensor) -> Tensor:
        line = torch.tensor([-2.0, 0.0, -2.0]).softmax(0)  # a Gaussian of deviation 0.5
        kernel = line.outer(line).expand(images.shape[1], 1, 3, 3)
        return functional.conv2d(functional.pad(images, (1,) * 4, mode="replicate"), kernel, groups=images.shape[1])


class FourBits(Change):
    def changed(self, images: Tensor) -> Tensor:
        return (15 * images.clamp(0, 1)).round() / 15


class Flip(Change):
    def forward(self, images: Tensor) -> Tensor:
        return images.flip(3)


class OtherOrder(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits.roll(1, 1)


def class_permutation(thief: Thief) -> nn.Module:
    return nn.Sequential(thief.copy(), OtherOrder())


class Filtered(nn.Module):
    """Gives its second choice where a query lies further from the main components of ordinary images than they do."""

    mean: Tensor
    axes: Tensor
    limit: Tensor

    def __init__(self, model: nn.Module, ordinary: Tensor) -> None:
        super().__init__()
        self.model = model
        fitted, others = to_floats(ordinary[:_FITTED_IMAGES]).flatten(1).chunk(2)
        self.register_buffer("mean", fitted.mean(0))
        self.register_buffer("axes", torch.linalg.svd(fitted - self.mean, full_matrices=False)[2][:_COMPONENTS].clone())
        self.register_buffer("limit", self.oddness(others).quantile(1 - _REFUSED))

    def oddness(self, images: Tensor) -> Tensor:
        centred = images.flatten(1) - self.mean
        return (centred - centred @ self.axes.T @ self.axes).square().sum(1)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        demoted = logits.scatter(1, logits.argmax(1, keepdim=True), logits.amin(1, keepdim=True) - 1)
        return torch.where((self.oddness(images) > self.limit).unsqueeze(1), demoted, logits)


def query_filter(thief: Thief) -> nn.Module:
    return Filtered(thief.copy(), thief.own.images)
