"""Answers from the untouched model, in full precision. Every reported figure comes through here."""

import math

import torch
from torch import Tensor, nn

from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.settings import Engine
from mootcourt.models.conventions import NO_ANSWER, hits_by_class, labels_of
from mootcourt.models.copies import frozen_view, moved
from mootcourt.models.kernels import QuickKernels
from mootcourt.models.served import Served, batch_size


class RealModel:
    def __init__(self, model: nn.Module, engine: Engine) -> None:
        self._device = engine.device
        self._model = model if isinstance(model, Served) else moved(frozen_view(model), engine.device)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        if isinstance(self._model, Served):
            return self._model.answer(images)
        size = batch_size(images.shape[1:]) * (1 if self._device == "cpu" else 8)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False), QuickKernels():
            answers = [self._model(to_floats(batch.to(self._device, copy=True))) for batch in images.split(size)]
        return torch.cat(answers).to(images.device)

    def completed(self, known: Tensor, images: Tensor) -> Tensor:
        """Labels for all of the images. Only those with `NO_ANSWER` in `known` go to the model."""
        missing = known == NO_ANSWER
        return known.masked_scatter(missing, labels_of(self(images[missing]))) if missing.any() else known


def real_logits(model: nn.Module, images: Tensor, engine: Engine) -> Tensor:
    return RealModel(model, engine)(images)


def predict(model: nn.Module, images: Tensor, engine: Engine) -> Tensor:
    """Labels, and `NO_ANSWER` where a remote model gave none."""
    return labels_of(real_logits(model, images, engine))


def probabilities(model: nn.Module, images: Tensor, engine: Engine, classes: int) -> Tensor:
    """Of the first `classes`, since a suspect may have more; and zeros where it gave no answer."""
    return real_logits(model, images, engine).softmax(1)[:, :classes].nan_to_num(0)


def share(hits: Tensor) -> float:
    return int(hits.sum()) / len(hits)


def paired_gain(before: Tensor, after: Tensor) -> tuple[float, float]:
    """How much the share of hits rose on the same images, and half the width of its 95% interval."""
    return share(after) - share(before), 1.96 * math.sqrt(int((before != after).sum())) / len(before)


def accuracy(model: nn.Module, data: LabelledImages, engine: Engine) -> float:
    return accuracy_of(predict(model, data.images, engine), data.labels)


def accuracy_of(answers: Tensor, labels: Tensor) -> float:
    """Among the images that got an answer."""
    return int((answers == labels).sum()) / max(1, int((answers != NO_ANSWER).sum()))


def beats_chance(answers: Tensor, labels: Tensor) -> bool:
    """Whether the mean accuracy over classes is three standard errors above guessing.

    A model that fails this ignores its input, and so resists every attack and every claim.
    """
    hits, sizes = hits_by_class(answers, labels)
    chance = 1 / max(2, len(sizes))
    return bool((hits / sizes).mean() > chance + 3 * (chance * (1 - chance) / sizes).sum().sqrt() / len(sizes))
