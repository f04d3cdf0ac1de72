"""The features that a tilt lies along: those that the model can express, and that its students learn most readily."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.court.reference import Reading
from mootcourt.court.tilt import best_mixture
from mootcourt.data.images import to_floats
from mootcourt.engine.folding import in_layout
from mootcourt.engine.passes import as_written
from mootcourt.engine.settings import Engine
from mootcourt.models.copies import frozen_copy, moved
from mootcourt.models.quantizers import weighted_layers

_LAYERS, _CHANNELS, _HEAD_VALUES = 7, 256, 1024
_SIGNS, _LEAST_FEATURES, _MOST_FEATURES = 864, 32, 500  # A score cannot pass the root of the number of free signs.
_RIDGE = 0.3
_FITTED_IMAGES = 20_000

# A network's logits, and its pooled activations.
Sight = tuple[Tensor, Tensor]


def _wanted(classes: int) -> int:
    return max(_LEAST_FEATURES, min(_MOST_FEATURES, _SIGNS // (classes - 1)))


class Tapped(nn.Module):
    """Also gives the inputs of a network's last layers, as means over the image or, with few classes, its quarters."""

    def __init__(self, network: nn.Module, classes: int, *, head_only: bool = False) -> None:
        super().__init__()
        self.head_only = head_only
        self.network, self.cells = frozen_copy(network), 1 if _wanted(classes) <= 100 else 2

    def forward(self, images: Tensor) -> Sight:
        seen: list[Tensor] = []
        hooks = [
            layer.register_forward_pre_hook(lambda layer, given: seen.append(self._pooled(layer, given[0]).float()))
            for layer in weighted_layers(self.network)[-1 if self.head_only else -_LAYERS :]
        ]
        try:
            logits = self.network(images).float()
        finally:
            for hook in hooks:
                hook.remove()
        if self.head_only:  # After a softmax, only their differences are linear in the head's input.
            logits = logits - logits.mean(1, keepdim=True)
        return logits, torch.cat(seen or [logits], 1)

    def _pooled(self, layer: nn.Module, values: Tensor) -> Tensor:
        if self.head_only:
            return values.flatten(1)[:, :_HEAD_VALUES]
        if isinstance(layer, nn.Linear):  # Any axes between the first and the last are tokens or places.
            values = values.flatten(1, -2).mean(1) if values.ndim > 2 else values
            return values[:, :: -(-values.shape[1] // (_CHANNELS * self.cells))]
        window = [max(1, side // self.cells) for side in values.shape[2:]]
        return functional.avg_pool2d(values[:, : _CHANNELS // self.cells], window).flatten(1)

    @torch.no_grad()
    def see(self, images: Tensor, engine: Engine) -> Sight:
        fast = in_layout(moved(frozen_copy(self), engine.device), as_written(self, images, engine))
        with torch.autocast(torch.device(engine.device).type, torch.bfloat16, enabled=engine.precision == "bf16"):
            batches = (to_floats(each.to(engine.device)) for each in images.split(2 * engine.batch_size))
            logits, pooled = zip(*map(fast, batches), strict=True)
        return torch.cat(logits).cpu(), torch.cat(pooled).cpu()


class Observer(nn.Module):
    """The evidence's model: the unmarked one first, and then its guides, which are small students of it.

    Their logits show the judge what any student would answer, mark or no mark.
    """

    def __init__(self, networks: Sequence[Tapped]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.project: nn.Linear | None = None
        self.head_only = networks[0].head_only

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        reading = self.read([network(images) for network in self.networks])
        return reading.logits, torch.cat(
            [reading.features, reading.opinions.flatten(1)], 1
        ) if self.project else reading.logits + 0

    def read(self, sights: Sequence[Sight]) -> Reading:
        opinions = torch.stack([logits for logits, _ in sights], 1)
        raw = torch.cat([opinions.flatten(1), *(pooled for _, pooled in sights)], 1)
        return Reading(self.project(raw) if self.project else raw[:, :0], opinions)

    def fit(self, sights: Sequence[Sight], doubt: Tensor) -> int:
        """Keep the canonical variates between the model's activations and its guides', or else its own main ones.

        What the logits explain is taken out first. Images weigh by `doubt`, since only there can a tilt move a label.
        """
        raw = torch.cat([each[part][:_FITTED_IMAGES] for part in (0, 1) for each in sights], 1).double()
        weights = (doubt / doubt[: len(raw)].sum())[: len(raw), None].double()
        mean, known = (weights * raw).sum(0), len(sights) * sights[0][0].shape[1]
        logits, pooled = raw.sub_(mean).mul_(weights.sqrt()).tensor_split([known], 1)
        own = sights[0][1].shape[1]
        # With few images or activations for their number, logits would explain all; only their main directions may.
        _, sizes, axes = torch.linalg.svd(logits, full_matrices=False)
        axes = axes[sizes > 1e-4 * sizes[0]][: max(1, min(len(raw) // 8, pooled.shape[1] // 2))].T
        explained = axes @ torch.linalg.lstsq(logits @ axes, pooled).solution
        pooled = pooled - logits @ explained
        covariance = pooled.T @ pooled
        if not covariance.any():
            return 0

        first, second = slice(own), slice(own, None) if len(sights) > 1 else slice(own)
        sides = [_whitening(covariance[each, each]) for each in (first, second)]
        left, _, right = torch.linalg.svd(sides[0].T @ covariance[first, second] @ sides[1], full_matrices=False)
        wanted = min(_wanted(sights[0][0].shape[1]), len(right))
        mix = pooled.new_zeros(len(covariance), wanted)
        mix[first] += sides[0] @ left[:, :wanted]
        mix[second] += sides[1] @ right[:wanted].T
        variances, directions = torch.linalg.eigh(mix.T @ covariance @ mix)
        mix = mix @ (directions / variances.abs().sqrt())[:, variances > 1e-3]
        if mix.shape[1]:
            weight = torch.cat([-explained @ mix, mix]).T
            self.project = nn.Linear(weight.shape[1], len(weight)).requires_grad_(False)
            self.project.weight.data, self.project.bias.data = weight.float(), -(weight @ mean).float()
        return int(mix.shape[1])


def _whitening(covariance: Tensor) -> Tensor:
    spread = covariance.diag().sqrt()
    spread = spread.clamp(min=float(spread.mean()) / 10 + 1e-12)
    variances, directions = torch.linalg.eigh(covariance / spread.outer(spread))
    whitening: Tensor = directions / (variances + _RIDGE).sqrt() / spread.unsqueeze(1)
    return whitening


def affordable(logits: Tensor, truth: Tensor, changes: Tensor, cost: float, most: float) -> float:
    """The multiple of `changes` that is expected to lose `cost` of the accuracy, up to `most`. Several are averaged.

    The model's calibrated confidence gives that loss with far less noise than counting errors would.
    """
    chances = best_mixture(logits.unsqueeze(1), truth)(logits.unsqueeze(1))
    return _largest(lambda factor: _right(chances, logits) - _right(chances, logits + factor * changes) < cost, most)


def _right(chances: Tensor, logits: Tensor) -> float:
    return float(chances.T[logits.argmax(-1), torch.arange(len(chances))].mean())


def _largest(allowed: Callable[[float], bool], high: float) -> float:
    low = 0.0
    for _ in range(16):
        low, high = (middle, high) if allowed(middle := (low + high) / 2) else (low, middle)
    return low
