"""Answers from the untouched model, in full precision. Every reported figure comes through here."""

import torch
from torch import Tensor, nn

from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.folding import frozen_copy
from mootcourt.engine.settings import Engine

_BATCH_SIZE = 64  # Fixed, so that no figure depends on a timed trial.


@torch.no_grad()
def real_logits(model: nn.Module, images: Tensor, engine: Engine) -> Tensor:
    model = frozen_copy(model).to(engine.device)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        answers = [model(to_floats(batch.to(engine.device, copy=True))) for batch in images.split(_BATCH_SIZE)]
    return torch.cat(answers).to(images.device)


def predict(model: nn.Module, images: Tensor, engine: Engine) -> Tensor:
    return real_logits(model, images, engine).argmax(1)


def share(hits: Tensor) -> float:
    return int(hits.sum()) / len(hits)


def accuracy(model: nn.Module, data: LabelledImages, engine: Engine) -> float:
    return share(predict(model, data.images, engine) == data.labels)
