"""How far images lie from a model's decision boundaries, in three norms. From Maini et al. (ICLR 2021).

Both measures return a tensor shaped images × 3 norms (L∞, L2, L1) × directions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mootcourt.attacks.losses import lead
from mootcourt.attacks.victim import Goal
from mootcourt.crypto.digest import generator
from mootcourt.data.images import to_floats
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import RealModel
from mootcourt.engine.settings import Engine
from mootcourt.store.cache import Record

NORMS = (torch.inf, 2, 1)
_PIXELS_AT_ONCE = 2**22


def _sign_step(slope: Tensor) -> Tensor:
    return 0.001 * slope.sign()


def _unit_step(slope: Tensor) -> Tensor:
    return 0.01 * nn.functional.normalize(slope, eps=1e-30)


def _sparse_step(slope: Tensor) -> Tensor:
    steepest = slope.abs().topk(min(100, slope.shape[1]), sorted=False).indices
    return torch.zeros_like(slope).scatter_(1, steepest, 0.01 * slope.gather(1, steepest).sign())


def _in_chunks(measure: Callable[..., Tensor], images: Tensor, labels: Tensor, directions: int) -> Tensor:
    size = max(1, _PIXELS_AT_ONCE // (images[0].numel() * directions))
    return torch.cat(
        [measure(to_floats(part), rest) for part, rest in zip(images.split(size), labels.split(size), strict=True)]
    )


@dataclass(frozen=True, kw_only=True)
class MinGD(Record):
    """Descend towards each of the likeliest classes until it is predicted. Needs gradients."""

    directions: int = 10
    steps: int = 500
    stride: float = 1.0  # multiplies the authors' step sizes

    def __call__(self, model: nn.Module, images: Tensor, labels: Tensor, engine: Engine) -> Tensor:
        fast, real = FastModels([model], images, engine), RealModel(model, engine)

        def measure(chunk: Tensor, _: Tensor) -> Tensor:
            logits = real(chunk)
            # The distance to the predicted class is zero, and takes no walk.
            rivals = logits.topk(min(self.directions, logits.shape[1])).indices[:, 1:]
            starts, targets = chunk.repeat_interleave(rivals.shape[1], 0), rivals.flatten()
            before = -lead(logits.repeat_interleave(rivals.shape[1], 0), targets)
            distances = []
            for norm, step in zip(NORMS, (_sign_step, _unit_step, _sparse_step), strict=True):
                ends = self._walk(fast, starts, targets, step)
                # The real model places the crossing within the walk, so a few long steps still give fine distances.
                overshoot = lead(real(ends), targets).clamp(min=0)
                needed = before / (before + overshoot).clamp(min=1e-30)
                distances.append(((ends - starts).flatten(1).norm(norm, 1) * needed).view(rivals.shape))
            return nn.functional.pad(torch.stack(distances, 1).sort(2).values, (1, 0))

        return _in_chunks(measure, images, labels, self.directions)

    def _walk(self, fast: FastModels, starts: Tensor, targets: Tensor, step: Callable[[Tensor], Tensor]) -> Tensor:
        points, targets = starts.to(fast.engine.device, copy=True), targets.to(fast.engine.device)
        active = torch.arange(len(points), device=points.device)
        for _ in range(self.steps):
            logits, slope = fast.gradient(points[active], lambda logits, goal: -lead(logits[0], goal), targets[active])
            short = lead(logits[0], targets[active]) <= 0
            active, slope = active[short], slope[short]
            if not len(active):
                break
            points[active] = (points[active] - self.stride * step(slope.flatten(1)).view_as(slope)).clamp(0, 1)
        return points.to(starts.device)


@dataclass(frozen=True, kw_only=True)
class BlindWalk(Record):
    """Walk along random directions until the label is wrong. Needs labels only."""

    directions: int = 10
    steps: int = 50
    stride: float = 1.0  # multiplies the authors' noise scales

    def __call__(self, model: nn.Module, images: Tensor, labels: Tensor, engine: Engine) -> Tensor:
        real = RealModel(model, engine)
        # All images share the directions, so a row depends on its own image alone.
        rng, shape = generator(0, "blind walk"), (self.directions, *images.shape[1:])
        uniform = 0.005 * (2 * torch.rand(shape, generator=rng) - 1)
        gaussian = 0.005 * torch.randn(shape, generator=rng)
        laplace = 0.01 * torch.empty((2, *shape)).exponential_(generator=rng).diff(dim=0)[0]

        def measure(chunk: Tensor, truth: Tensor) -> Tensor:
            starts, truth = chunk.repeat_interleave(self.directions, 0), truth.repeat_interleave(self.directions)
            distances = []
            for norm, noise in zip(NORMS, (uniform, gaussian, laplace), strict=True):
                ends, active = starts.clone(), torch.arange(len(starts))
                for step in range(1, self.steps + 1):
                    active = active[~Goal(truth[active]).reached(real(ends[active]))]
                    if not len(active):
                        break
                    ends[active] = (starts[active] + step * self.stride * noise[active % self.directions]).clamp(0, 1)
                distances.append((ends - starts).flatten(1).norm(norm, 1).view(len(chunk), -1))
            return torch.stack(distances, 1)

        return _in_chunks(measure, images, labels, self.directions)
