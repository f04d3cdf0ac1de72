"""What one pass forward and back shows of a model's insides."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mootcourt.data.images import a_few, to_floats
from mootcourt.errors import first_line
from mootcourt.models.layers import layer_inputs

_LEAST_ALIVE = 0.02
_COARSE_LEVELS, _SAMPLED_VALUES = 8, 4096


@dataclass(frozen=True)
class Workings:
    obstacle: str | None  # why there are no gradients, if so
    dead: bool = False  # There only seem to be.
    coarse: bool = False  # Some activations take a handful of levels.


@torch.enable_grad()
def examine(layers: nn.Module, images: Tensor) -> Workings:
    inputs = to_floats(a_few(images, 4)).requires_grad_()
    try:
        logits, activations = layer_inputs(layers, inputs.clone())
        (slopes,) = torch.autograd.grad((logits.amax(1) - logits.mean(1)).sum(), inputs)
    except RuntimeError as error:
        return Workings(f"torch cannot differentiate it ({first_line(error)})")
    # Rounding with no straight-through gradient leaves zeros, but for the few values that set a dynamic scale.
    dead = not slopes.isfinite().all() or int(slopes.count_nonzero()) < _LEAST_ALIVE * slopes.numel()
    obstacle = "its gradients are zero or not finite" if dead else None
    return Workings(obstacle, dead, coarse=any(map(_has_few_levels, activations[1:])))


def _has_few_levels(activations: Tensor) -> bool:
    values = activations.detach().flatten()
    values = values[:: len(values) // _SAMPLED_VALUES | 1]  # An odd step keeps out of time with rows and channels.
    return len(values.unique()) <= _COARSE_LEVELS < int(values.count_nonzero()) // 8
