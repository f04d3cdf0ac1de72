"""Marks in a secret projection of one convolution's mean filter.

Uchida, Nagai, Sakazawa and Satoh, ICMR 2017; and DeepMarks, by Chen, Rouhani, Fu, Zhao and Koushanfar, ICMR 2019.
"""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.engine.scoring import share
from mootcourt.engine.training import Lesson
from mootcourt.errors import NotApplicableError
from mootcourt.ownership.claims import Owner

BITS = 100
# Each licensee's code has zeros on one line of the Fano plane, so the AND of any two codes names those two.
CODES = 1 - functional.one_hot((torch.arange(7).unsqueeze(1) + torch.tensor([0, 1, 3])) % 7, 7).sum(1)
_SURELY_ONE = 0.5  # Two colluders' copies average to 1, 0 or −1.


def mean_filter(model: nn.Module) -> Tensor:
    """Of the convolution with the most inputs."""
    if not (filters := [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d)]):
        raise NotApplicableError("the model has no convolution to mark")
    return max(filters, key=lambda each: each[0].numel()).mean(0).flatten()


class _Projecting(Lesson):
    matrix: Tensor
    wanted: Tensor

    def __init__(self, matrix: Tensor, wanted: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)
        self.register_buffer("wanted", wanted.float())

    def penalty(self, projected: Tensor) -> Tensor:
        return 0.1 * functional.binary_cross_entropy_with_logits(projected, self.wanted, reduction="sum")

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        return super().forward(model, images, labels, step) + self.penalty((self.matrix * mean_filter(model)).sum(1))


class _Matching(_Projecting):
    def penalty(self, projected: Tensor) -> Tensor:
        return 10 * (projected - self.wanted).square().sum()


@dataclass(frozen=True, eq=False)
class BitKey:
    """Uchida's."""

    matrix: Tensor
    bits: Tensor

    @classmethod
    def drawn(cls, model: nn.Module, rng: torch.Generator) -> "BitKey":
        return cls(torch.randn(BITS, len(mean_filter(model)), generator=rng), torch.randint(2, (BITS,), generator=rng))

    def embed(self, owner: Owner) -> nn.Module:
        return owner.tuned(_Projecting(self.matrix, self.bits))

    def matches(self, model: nn.Module) -> Tensor:
        return (self.matrix @ mean_filter(model) >= 0) == self.bits

    def score(self, model: nn.Module) -> float:
        return share(self.matches(model))

    def bent_to(self, model: nn.Module) -> "BitKey":
        """The forgery: each row that reads the wrong bit changes its sign, and is no less Gaussian for that."""
        return BitKey(self.matrix * (2 * self.matches(model) - 1).unsqueeze(1), self.bits)


@dataclass(frozen=True, eq=False)
class LicenceKey:
    """DeepMarks'."""

    matrix: Tensor
    basis: Tensor

    @classmethod
    def drawn(cls, model: nn.Module, rng: torch.Generator) -> "LicenceKey":
        matrix = torch.randn(len(CODES), len(mean_filter(model)), generator=rng)
        basis = torch.linalg.qr(torch.randn(len(CODES), len(CODES), generator=rng)).Q
        return cls(functional.normalize(matrix), basis)

    def embed(self, owner: Owner, licensee: int) -> nn.Module:
        return owner.tuned(_Matching(self.matrix, self.basis @ (2.0 * CODES[licensee] - 1)))

    def licensees(self, model: nn.Module) -> tuple[int, ...]:
        """Whose copies this model was made from: one, two, or none that can be named."""
        read = self.basis.T @ self.matrix @ mean_filter(model) > _SURELY_ONE
        groups = [group for size in (1, 2) for group in combinations(range(len(CODES)), size)]
        return next((group for group in groups if torch.equal(CODES[list(group)].all(0), read)), ())
