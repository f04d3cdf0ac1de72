"""Forward and input-gradient passes on fast copies of one model or several. For crafting, never for scoring."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch
from torch import Tensor, nn

from mootcourt.data.images import a_few, to_floats
from mootcourt.engine.folding import Folded, in_layout, quietly
from mootcourt.engine.settings import Engine
from mootcourt.errors import InputError, UnmeasurableError, first_line
from mootcourt.models.copies import frozen_view
from mootcourt.models.kernels import QuickKernels, has_large_dense_layers

T = TypeVar("T")

# Takes logits shaped models × images × classes, then those images' rows of any further tensors. One value an image.
Loss = Callable[..., Tensor]

_ALTERNATIVES = "square, boundary and hopskipjump need none"


@cache
def _lanes(count: int) -> ThreadPoolExecutor:
    """Threads that each keep to one core: small layers scale better so than when each is split over all cores."""
    threads = torch.get_num_threads()
    all_started = Barrier(count)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call copies the process's default, which would undo the next line.
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(count, "mootcourt-lane")
    list(pool.map(keep_to_one_core, range(count)))
    torch.set_num_threads(threads)
    return pool


class FastModels:
    """Folded copies of `models`, in the engine's precision and layout. The originals are left as they were."""

    def __init__(self, models: Sequence[nn.Module | Folded], example: Tensor, engine: Engine) -> None:
        self.engine = engine
        self._copies = [Folded.of(model, example, engine.device).copy_for(engine) for model in models]
        dense = engine.device == "cpu" and any(map(has_large_dense_layers, self._copies))
        self._kernels = QuickKernels if dense else nullcontext

    @classmethod
    def for_whole_set(cls, models: Sequence[nn.Module], images: Tensor, engine: Engine) -> "FastModels":
        """For a loss that needs all of the images' logits at once."""
        return cls(models, images, replace(engine, batch_size=len(images), lanes=1))

    def logits(self, images: Tensor) -> Tensor:
        """Shaped models × images × classes."""

        @torch.no_grad()
        def forward(batch: Tensor) -> Tensor:
            return self._forward(self._prepare(batch))

        return torch.cat(self._in_batches(forward, images), 1).to(images.device)

    def gradient(self, images: Tensor, loss: Loss, *per_image: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of each image's `loss(logits, *per_image)` with respect to that image."""

        @torch.enable_grad()
        def both_ways(batch: Tensor, *rows: Tensor) -> tuple[Tensor, Tensor]:
            inputs = self._prepare(batch).requires_grad_()
            logits = self._forward(inputs)
            (slope,) = torch.autograd.grad(loss(logits, *(row.to(inputs.device) for row in rows)).sum(), inputs)
            return logits.detach(), slope.to(torch.float32, memory_format=torch.contiguous_format)

        logits, slopes = zip(*self._in_batches(both_ways, images, *per_image), strict=True)
        return torch.cat(logits, 1).to(images.device), torch.cat(slopes).to(images.device)

    def cross_entropy_gradient(self, images: Tensor, labels: Tensor) -> Tensor:
        """For each image, the gradient of its cross-entropy summed over the models."""

        def loss(logits: Tensor, labels: Tensor) -> Tensor:
            return torch.stack([nn.functional.cross_entropy(each, labels, reduction="none") for each in logits]).sum(0)

        return self.gradient(images, loss, labels)[1]

    def require_gradients(self, images: Tensor) -> None:
        """Dead gradients make any model look robust."""
        try:
            slope = self.gradient(a_few(images, 8), lambda logits: (logits.amax(2) - logits.mean(2)).sum(0))[1]
        except RuntimeError as error:
            raise UnmeasurableError(f"the model gives no gradients ({first_line(error)}); {_ALTERNATIVES}") from error
        if not (slope.any() and slope.isfinite().all()):
            raise UnmeasurableError(f"the model's gradients are zero or not finite; {_ALTERNATIVES}")

    def _prepare(self, batch: Tensor) -> Tensor:
        floats = to_floats(batch.detach().to(self.engine.device))
        # The first convolution changes the layout. Normalising three channels is several times faster before that.
        return floats.to(self.engine.dtype).contiguous()

    def _forward(self, inputs: Tensor) -> Tensor:
        # Each gets its own input, since some models normalise it in place.
        with self._kernels():
            return torch.stack([quietly(model)(inputs.clone()).float() for model in self._copies])

    def _in_batches(self, work: Callable[..., T], *tensors: Tensor) -> list[T]:
        count = len(tensors[0])
        lanes = self.engine.lanes if count >= self.engine.batch_size * self.engine.lanes else 1
        if any(len(tensor) != count for tensor in tensors):
            raise InputError(f"{count} images came with {[len(tensor) for tensor in tensors[1:]]} labels or targets")
        rounds = -(-count // (self.engine.batch_size * lanes))
        batches = [tensor.tensor_split(max(1, min(count, rounds * lanes))) for tensor in tensors]
        return list(map(work, *batches) if lanes == 1 else _lanes(lanes).map(work, *batches))


def as_written(model: nn.Module, images: Tensor, engine: Engine) -> Engine:
    """For running a model's own code. The trial ran a rewritten copy, which may take a layout that this does not."""
    try:
        in_layout(frozen_view(model), engine)(to_floats(images[:2]).to(memory_format=engine.layout))
    except RuntimeError:
        return replace(engine, channels_last=False)
    return engine
