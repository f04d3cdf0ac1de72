"""`mootcourt.accelerate`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mootcourt.engine.folding import Folded
from mootcourt.engine.passes import FastModels
from mootcourt.engine.settings import choose_device, choose_precision
from mootcourt.engine.trial import tune
from mootcourt.errors import InputError
from mootcourt.models.copies import frozen_copy


def accelerate(
    models: nn.Module | Sequence[nn.Module], images: Tensor, *, device: str = "auto", precision: str = "auto"
) -> FastModels:
    """Fast copies of one classifier or several, for forward and input-gradient passes. Yours are left untouched.

    A trial of a few seconds on `images` (N×C×H×W; floats as your models take them, or 8-bit) picks the precision,
    layout and batch size. The copies may round differently, so measure success on your own models.
    """
    models = [models] if isinstance(models, nn.Module) and not isinstance(models, nn.ModuleList) else list(models)
    if not models:
        raise InputError("give at least one model")
    if images.ndim != 4 or not len(images) or not (images.is_floating_point() or images.dtype == torch.uint8):
        raise InputError(f"expected N×C×H×W images as floats or uint8, not {images.dtype} shaped {tuple(images.shape)}")
    device = choose_device(device)
    folded = [Folded(frozen_copy(model), images, device) for model in models]
    return FastModels(folded, images, tune(folded, images, device, choose_precision(precision)))
