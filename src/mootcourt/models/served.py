"""A model that answers from a runtime of its own, and the four levels of access to any model."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from mootcourt.data.images import to_floats, to_pixels
from mootcourt.models.conventions import AsLogits, Prepare

ACCESS = ("labels", "scores", "gradients", "layers")

# From a model's own input to one row of outputs an image, NaN where it gave no answer.
Runtime = Callable[[Tensor], Tensor]

_PIXELS_AT_ONCE = 4 * 3 * 224 * 224  # More would overflow a processor's cache.


def batch_size(shape: Sequence[int]) -> int:
    """For scoring. It is fixed by the shape, so that no figure depends on a timed trial."""
    return max(1, min(64, _PIXELS_AT_ONCE // math.prod(shape)))


def in_chunks(runtime: Runtime, prepare: Prepare | None, images: Tensor) -> Tensor:
    size = batch_size(prepare.wanted if prepare else images.shape[1:])
    with torch.no_grad():
        floats = (to_floats(chunk.cpu()) for chunk in images.split(size))
        return torch.cat([runtime(prepare(each) if prepare else each) for each in floats])


class Served(nn.Module):
    """`answer` asks onnxruntime, LiteRT or a server. Calling it runs `layers`, our copy, which only serves crafting."""

    def __init__(
        self, runtime: Runtime, prepare: Prepare, read: AsLogits, layers: nn.Module | None, identity: str
    ) -> None:
        super().__init__()
        self.layers = layers
        self.content_digest = identity
        self._parts = runtime, prepare, read  # Kept from being submodules, so that no cast or move reaches them.

    @property
    def is_remote(self) -> bool:
        return getattr(self._parts[0], "is_remote", False)

    def answer(self, images: Tensor) -> Tensor:
        runtime, prepare, read = self._parts
        pixels = images if images.dtype == torch.uint8 else to_pixels(images)
        logits: Tensor = read(in_chunks(runtime, prepare, pixels))
        return logits.to(images.device)

    def forward(self, images: Tensor) -> Tensor:
        if self.layers is None:
            raise RuntimeError("it only answers queries")
        logits: Tensor = self.layers(images)
        return logits


def answers_only(model: nn.Module) -> bool:
    return isinstance(model, Served) and model.layers is None


def layers_of(model: nn.Module) -> nn.Module:
    """What to train or quantize: a changed copy must not answer from the old file."""
    return model.layers if isinstance(model, Served) and model.layers is not None else model
