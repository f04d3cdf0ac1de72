"""A layer whose scale and shift come from secret tensors. Fan, Ng and Chan, NeurIPS 2019."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mootcourt.data.images import LabelledImages
from mootcourt.engine.lessons import AsInUse
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, train
from mootcourt.models.architectures import seeded
from mootcourt.models.copies import copied
from mootcourt.models.layers import Normalise, conv, pooled_head

_CHANNELS = 64
_FORGING = Recipe(epochs=1, optimiser="adam", rate=0.3, batch_size=64, weight_decay=0, least_steps=200)


class PassportLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolve, self.norm = (
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, bias=False),
            nn.BatchNorm2d(_CHANNELS, affine=False),
        )
        self.passports = nn.Parameter(torch.randn(2, _CHANNELS, 3, 3), requires_grad=False)

    def scale_and_shift(self) -> Tensor:
        made: Tensor = self.convolve(self.passports)
        return made.mean((2, 3), keepdim=True)

    def forward(self, features: Tensor) -> Tensor:
        scale, shift = self.scale_and_shift()
        return torch.relu(self.norm(self.convolve(features)) * scale + shift)


def layer_of(model: nn.Module) -> PassportLayer:
    return next(layer for layer in model.modules() if isinstance(layer, PassportLayer))


def signature_in(model: nn.Module) -> Tensor:
    return layer_of(model).scale_and_shift()[0].flatten().detach().sign()


class _Signing(Lesson):
    signature: Tensor

    def __init__(self, signature: Tensor) -> None:
        super().__init__()
        self.register_buffer("signature", signature)

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        scale = layer_of(model).scale_and_shift()[0].flatten()
        return super().forward(model, images, labels, step) + 0.1 * (0.1 - self.signature * scale).relu().sum()


def trained_with_passports(data: LabelledImages, recipe: Recipe, engine: Engine, seed: int) -> tuple[nn.Module, Tensor]:
    """A small network of its own, since the layer must be there from the start; and its signature."""
    with seeded(seed):
        stem = (
            Normalise(data.shape[0]),
            conv(data.shape[0], 32, 3, 2),
            conv(32, _CHANNELS, 3, 2),
            conv(_CHANNELS, _CHANNELS, 3, 2),
        )
        model = nn.Sequential(*stem, PassportLayer(), pooled_head(_CHANNELS, len(data.classes)))
        signature = torch.randn(_CHANNELS).sign()
    return train(model, data, recipe, engine, seed, _Signing(signature)), signature


def with_guessed_passports(model: nn.Module, seed: int) -> nn.Module:
    model = copied(model).requires_grad_(False)
    with seeded(seed):
        layer_of(model).passports.normal_()
    return model


def with_forged_passports(model: nn.Module, data: LabelledImages, engine: Engine, seed: int) -> nn.Module:
    """The ambiguity attack: with the weights fixed and the real passports unknown, fit new ones."""
    guessed = with_guessed_passports(model, seed)
    layer_of(guessed).passports.requires_grad_(True)
    return train(guessed, data, _FORGING, replace(engine, precision="fp32"), seed, AsInUse())
