"""DeepSigns: bits in a secret projection of each class's mean activation. Rouhani, Chen and Koushanfar, ASPLOS 2019."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.scoring import share
from mootcourt.engine.training import Lesson
from mootcourt.models.copies import frozen_copy
from mootcourt.models.layers import layer_inputs
from mootcourt.ownership.claims import Owner

BITS, _KEYS_OF_EACH_CLASS = 32, 64


def _hidden(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    logits, inputs = layer_inputs(model, images)
    return logits, inputs[-1].flatten(1).float()


def _centres(hidden: Tensor, labels: Tensor, classes: int) -> Tensor:
    members = functional.one_hot(labels, classes).float()
    return members.T @ hidden / members.sum(0).clamp(min=1).unsqueeze(1)


class _Centring(Lesson):
    """A batch's own class means are the centres, so that the gradient reaches the model at once."""

    matrix: Tensor
    bits: Tensor

    def __init__(self, matrix: Tensor, bits: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)
        self.register_buffer("bits", bits.float())

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        logits, hidden = _hidden(model, images)
        centres = _centres(hidden, labels, len(self.bits))[labels]
        spelling = functional.binary_cross_entropy_with_logits(centres @ self.matrix, self.bits[labels])
        return functional.cross_entropy(logits, labels) + 0.001 * (hidden - centres).square().sum(1).mean() + spelling


@dataclass(frozen=True, eq=False)
class CentreKey:
    keys: LabelledImages
    matrix: Tensor
    bits: Tensor  # a row for each class

    @classmethod
    def drawn(cls, model: nn.Module, data: LabelledImages, rng: torch.Generator) -> "CentreKey":
        keys, bits = (
            data[: _KEYS_OF_EACH_CLASS * len(data.classes)],
            torch.randint(2, (len(data.classes), BITS), generator=rng),
        )
        width = _hidden(frozen_copy(model), to_floats(keys.images[:2]))[1].shape[1]
        return cls(keys, torch.randn(width, BITS, generator=rng), bits)

    def embed(self, owner: Owner) -> nn.Module:
        return owner.tuned(_Centring(self.matrix, self.bits))

    def centres(self, model: nn.Module) -> Tensor:
        frozen = frozen_copy(model)
        hidden = torch.cat([_hidden(frozen, to_floats(batch))[1] for batch in self.keys.images.split(64)])
        return _centres(hidden, self.keys.labels, len(self.bits))

    def score(self, model: nn.Module) -> float:
        return share(((self.centres(model) @ self.matrix >= 0) == self.bits).flatten())

    def bent_to(self, model: nn.Module) -> "CentreKey":
        """The forgery: the least change to the matrix that reads the wanted bits."""
        centres = self.centres(model)
        read = centres @ self.matrix
        return replace(
            self, matrix=self.matrix + torch.linalg.pinv(centres) @ (read.abs() * (2 * self.bits - 1) - read)
        )
