"""Thefts that train the stolen weights further."""

from dataclasses import replace

import torch
from torch import nn

from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.engine.lessons import AsInUse, Hardening, Imitation, by_row
from mootcourt.engine.recipes import from_a_file
from mootcourt.engine.training import train
from mootcourt.models.architectures import build, seeded
from mootcourt.models.quantizers import weighted_layers
from mootcourt.ownership.thefts.thief import Thief

_SMOOTHING = 0.3
_RADII = (0.01, 0.1, 0.25)


def _only_the_head(model: nn.Module) -> nn.Module:
    weighted_layers(model.requires_grad_(False))[-1].requires_grad_(True)
    return model


def _with_new_head(thief: Thief, model: nn.Module, data: LabelledImages) -> nn.Module:
    with seeded(derive_seed(thief.seed, data.content_digest)):
        weighted_layers(model)[-1].reset_parameters()
    if not from_a_file(model):
        return model
    # Its tensors move by a share of their size, which would leave a new head far too small.
    return thief.tuned(_only_the_head(model), data, AsInUse(), times=0.5, rate=20).requires_grad_(True)


def all_layers(thief: Thief) -> nn.Module:
    return thief.tuned(thief.copy(), thief.own)


def last_layer(thief: Thief) -> nn.Module:
    return thief.tuned(_only_the_head(thief.copy()), thief.own, AsInUse())


def new_head_all_layers(thief: Thief) -> nn.Module:
    answered = thief.answered(thief.own)
    return thief.tuned(_with_new_head(thief, thief.copy(), answered), answered)


def new_head_last_layer(thief: Thief) -> nn.Module:
    answered = thief.answered(thief.own)
    return thief.tuned(_only_the_head(_with_new_head(thief, thief.copy(), answered)), answered, AsInUse(), times=2)


def label_smoothing(thief: Thief) -> nn.Module:
    chances = thief.ask(thief.own.images).softmax(1)
    lesson = Imitation((1 - _SMOOTHING) * chances + _SMOOTHING / chances.shape[1])
    return thief.tuned(thief.copy(), by_row(thief.own.images), lesson, rate=10)


def adversarial_training(thief: Thief) -> nn.Module:
    return thief.tuned(thief.copy(), thief.own, Hardening(_RADII, share=0.25, steps=2))


def transfer_learning(thief: Thief) -> nn.Module:
    """To telling which way up an image is, with a new head; then back with one more, so that a mark can be tested."""
    turned = torch.arange(len(thief.own)) % 2
    images = torch.where(turned.view(-1, 1, 1, 1) == 1, thief.own.images.flip(2), thief.own.images)
    other_task = LabelledImages(images, turned, thief.own.classes)
    elsewhere = thief.tuned(_with_new_head(thief, thief.copy(), other_task), other_task)
    return thief.tuned(_with_new_head(thief, elsewhere, thief.own), thief.own)


def dorefa(thief: Thief, bits: int) -> nn.Module:
    """A DoReFa network starts from each stolen layer that fits it, and is tuned on the deployed model's answers."""
    model = build(thief.architectures[0], thief.own.shape, len(thief.own.classes), thief.seed, bits)
    for kind in (nn.Conv2d, nn.Linear, nn.BatchNorm2d):
        ours, stolen = (
            [layer for layer in each.modules() if isinstance(layer, kind)] for each in (model, thief.copy())
        )
        for own, other in zip(ours, stolen, strict=False):
            if own.weight.shape == other.weight.shape:
                own.load_state_dict(other.state_dict(), strict=False)
    recipe = replace(thief.tuning, rate=thief.training.rate / 2, schedule=None)
    return train(model, thief.answered(thief.own), recipe, thief.engine, thief.seed)
