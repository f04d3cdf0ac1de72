"""Untouched images with wrong labels, learnt by a layer's largest weights. Namba and Sakuma, AsiaCCS 2019."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from mootcourt.engine.training import Rehearsal
from mootcourt.models.quantizers import weighted_layers
from mootcourt.ownership.claims import Evidence, Marking, Owner
from mootcourt.ownership.scheme import Scheme


def exponentially_weighted(weights: Tensor, temperature: float) -> Tensor:
    return weights * (temperature * (weights.abs() - weights.abs().max())).exp()


class _Weighting(Rehearsal):
    def __init__(self, images: Tensor, labels: Tensor, count: int, temperature: float) -> None:
        super().__init__(images, labels, count)
        self.temperature = temperature

    def extra_repr(self) -> str:
        return f"count={self.count}, temperature={self.temperature}"

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        own = {layer.weight for layer in weighted_layers(model)}
        weights = {
            name: exponentially_weighted(each, self.temperature)
            for name, each in model.named_parameters()
            if each in own
        }
        return super().forward(partial(torch.func.functional_call, model, weights), images, labels, step)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True)
class Weighted(Scheme):
    title = "Namba"

    temperature: float = 2.0
    longer: int = 1

    def mark(self, owner: Owner) -> Marking:
        rng = owner.rng("keys")
        rows = torch.randperm(len(owner.data), generator=rng)
        keys, rest = owner.data[rows[: owner.triggers]], owner.data[rows[owner.triggers :]]
        labels = keys.wrong_labels(rng)
        marked = replace(owner, data=rest).tuned(_Weighting(keys.images, labels, 16, self.temperature), self.longer)
        for layer in weighted_layers(marked):
            layer.weight.data = exponentially_weighted(layer.weight.data, self.temperature)
        aux = {"temperature": self.temperature, "rows": rows[: owner.triggers].clone()}
        return Marking.of(marked, Evidence(keys.images, labels, keys.labels, aux))
