"""Thefts that train a new model on the deployed one's answers, and never touch its weights."""

import torch
from torch import Tensor, nn

from mootcourt.data.mixing import cut_and_mixed
from mootcourt.engine.lessons import Imitation, by_row
from mootcourt.engine.training import train, train_new
from mootcourt.models.architectures import build
from mootcourt.ownership.thefts.thief import Thief

_TEMPERATURE = 3.0


def _imitator(thief: Thief, images: Tensor, temperature: float) -> nn.Module:
    lesson = Imitation((thief.ask(images) / temperature).softmax(1), temperature)
    student = build(thief.architectures[0], thief.own.shape, len(thief.own.classes), thief.seed)
    return train(student, by_row(images), thief.training, thief.engine, thief.seed, lesson)


def distillation(thief: Thief) -> nn.Module:
    return _imitator(thief, thief.public.images, _TEMPERATURE)


def retraining(thief: Thief) -> nn.Module:
    return train_new(thief.architectures[0], thief.answered(thief.public), thief.training, thief.engine, thief.seed)


def other_architecture(thief: Thief) -> nn.Module:
    return train_new(thief.architectures[1], thief.answered(thief.public), thief.training, thief.engine, thief.seed)


def knockoff(thief: Thief) -> nn.Module:
    """Collages of the thief's own images stand in for a set from another domain."""
    rng = thief.rng()
    images = thief.own.images[torch.arange(len(thief.public)) % len(thief.own)]
    return _imitator(thief, cut_and_mixed(cut_and_mixed(images, rng), rng), 1.0)
