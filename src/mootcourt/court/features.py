"""The features that a tilt lies along: those that a student of the model learns most readily."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.court.reference import Reading
from mootcourt.court.tilt import best_mixture
from mootcourt.data.images import to_floats
from mootcourt.engine.settings import Engine
from mootcourt.models.layers import frozen_copy
from mootcourt.models.quantizers import weighted_layers

_MOST_LAYERS, _MOST_CHANNELS = 12, 256
_SIGNS, _LEAST_FEATURES, _MOST_FEATURES = 900, 32, 600  # A score cannot pass the root of the number of free signs.


def wanted_features(classes: int) -> int:
    return max(_LEAST_FEATURES, min(_MOST_FEATURES, _SIGNS // (classes - 1)))


class Tapped(nn.Module):
    """Gives a network's logits, and the inputs of its later layers, each averaged over a grid of `cells`×`cells`."""

    def __init__(self, network: nn.Module, cells: int) -> None:
        super().__init__()
        self.network, self.cells = frozen_copy(network), cells

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        layers = weighted_layers(self.network)
        layers = layers[:: -max(1, len(layers) // _MOST_LAYERS)]
        hooks = [
            layer.register_forward_pre_hook(lambda layer, given: seen.append(self._pooled(layer, given[0])))
            for layer in layers
        ]
        try:
            logits = self.network(images)
        finally:
            for hook in hooks:
                hook.remove()
        return logits, torch.cat(seen, 1)

    def _pooled(self, layer: nn.Module, values: Tensor) -> Tensor:
        if isinstance(layer, nn.Linear):  # Any axes between the first and the last are tokens or places.
            values = values.flatten(1, -2).mean(1) if values.ndim > 2 else values
            return values[:, :: -(-values.shape[1] // (_MOST_CHANNELS * self.cells**2))]
        window = [max(1, side // self.cells) for side in values.shape[2:]]
        return functional.avg_pool2d(values[:, :_MOST_CHANNELS], window).flatten(1)


class Observer(nn.Module):
    """The unmarked model with all that the test needs of it. It is written as the evidence's model.

    Its guides are small students of it. The features are theirs, and their logits show the judge what any student would
    answer. Without guides, the features are the model's own.
    """

    def __init__(self, model: nn.Module, guides: Sequence[nn.Module], cells: int) -> None:
        super().__init__()
        self.model = frozen_copy(model) if guides or not cells else None
        self.tapped = nn.ModuleList(Tapped(each, cells) for each in (guides or [model]) if cells)
        self.project: nn.Linear | None = None

    def raw(self, images: Tensor, logits: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The opinions, and all that the features are made from. The model's `logits` may be known already."""
        outputs = [each(images) for each in self.tapped]
        own = [self.model(images) if logits is None else logits] if self.model else []
        opinions = torch.stack([*own, *(said for said, _ in outputs)], 1)
        return opinions, torch.cat([opinions.flatten(1), *(pooled for _, pooled in outputs)], 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        opinions, raw = self.raw(images)
        return opinions[:, 0], torch.cat([*([self.project(raw)] if self.project else []), opinions.flatten(1)], 1)

    @torch.no_grad()
    def observe(self, images: Tensor, logits: Tensor, engine: Engine) -> tuple[Tensor, Tensor]:
        self.to(engine.device)
        size = max(4, 2**18 // images[0].numel())
        batches = zip(images.split(size), logits.split(size), strict=True)
        parts = [self.raw(to_floats(batch.to(engine.device)), said.to(engine.device)) for batch, said in batches]
        self.cpu()
        return torch.cat([opinions.cpu() for opinions, _ in parts]), torch.cat([raw.cpu() for _, raw in parts])

    @torch.no_grad()
    def read(self, opinions: Tensor, raw: Tensor) -> Reading:
        return Reading(self.project(raw) if self.project else raw[:, :0], opinions)

    def fit(self, opinions: Tensor, raw: Tensor, doubt: Tensor) -> int:
        """Keep the strongest directions that the opinions do not explain, whitened where labels are in `doubt`."""
        known, weights = opinions[0].numel(), (doubt / doubt.sum()).double().unsqueeze(1)
        mean = (weights * raw).sum(0)
        logits, pooled = ((raw - mean) * weights.sqrt()).tensor_split([known], 1)
        # With few images for their number, the logits would explain everything; only their main directions may.
        axes = torch.linalg.svd(logits, full_matrices=False)
        axes = axes.Vh[1e-4 * axes.S[0] < axes.S][: len(raw) // 8].T
        explained = (
            axes @ torch.linalg.lstsq(logits @ axes, pooled).solution
            if axes.numel()
            else torch.zeros(known, pooled.shape[1]).double()
        )
        pooled = pooled - logits @ explained
        spread = pooled.norm(dim=0)
        spread = spread.clamp(min=float(spread.mean()) / 10 + 1e-12)
        variances, directions = torch.linalg.eigh((pooled / spread).T @ (pooled / spread))
        count = min(wanted_features(opinions.shape[2]), int((variances > 1e-3).sum()))
        if count:
            whiten = directions[:, -count:] / variances[-count:].sqrt() / spread.unsqueeze(1)
            weight = torch.cat([-explained @ whiten, whiten]).T
            self.project = nn.Linear(raw.shape[1], count).requires_grad_(False)
            self.project.weight.data, self.project.bias.data = weight.float(), -(weight @ mean).float()
        return count


def strength_for(cost: float, reading: Reading, truth: Tensor) -> float:
    """The strength at which a tilt is expected to lose `cost` of the accuracy, over draws that are not the real one."""
    own = reading.opinions[:, :1]
    chances, rng = best_mixture(own, truth)(own), torch.Generator().manual_seed(0)
    draws = torch.randn(8, reading.features.shape[1], own.shape[2], generator=rng).sign()
    tilts = reading.features @ draws / reading.features.shape[1] ** 0.5

    def loss(strength: float) -> float:
        def expected(logits: Tensor) -> Tensor:
            return chances.T[logits.argmax(-1), torch.arange(len(chances))].mean()

        return float(expected(reading.logits) - expected(reading.logits + strength * tilts))

    low, high = 0.0, float(reading.logits.std(1).mean())
    for _ in range(16):
        low, high = ((low + high) / 2, high) if loss((low + high) / 2) < cost else (low, (low + high) / 2)
    return low
