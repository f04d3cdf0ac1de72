"""DoReFa (Zhou et al., 2016), and the activation quantizer that post-training quantization shares with it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

FLOAT_BITS = 32  # the quantized layout, with plain weights and plain ReLU
DOREFA_BITS = range(1, 17)


def round_through(values: Tensor) -> Tensor:
    """Round, ties to even, with a gradient of one."""
    return values.detach().round() + (values - values.detach())


class Quantizer(nn.Module):
    """Clips to a range and rounds to multiples of 1/`density`. Gradients pass straight through inside the range."""

    def __init__(self, lowest: float, highest: float, density: float) -> None:
        super().__init__()
        self.lowest, self.highest, self.density = lowest, highest, density

    def extra_repr(self) -> str:
        return f"{self.lowest}, {self.highest}, density={self.density}"

    def forward(self, values: Tensor) -> Tensor:
        clipped = functional.hardtanh(values, self.lowest, self.highest)
        if not clipped.requires_grad:
            return clipped.mul_(self.density).round_().div_(self.density)
        clipped.detach().mul_(self.density).round_().div_(self.density)  # Autograd sees only the clipping.
        return clipped


def activation(bits: int) -> nn.Module:
    return nn.ReLU() if bits == FLOAT_BITS else Quantizer(0.0, 1.0, 2**bits - 1)


def dorefa_weights(weights: Tensor, bits: int) -> Tensor:
    if bits == 1:
        fixed = weights.detach()
        return fixed.abs().mean().copysign(fixed) + (weights - fixed)
    squashed, steps = weights.tanh(), (1 << bits) - 1
    return round_through(squashed * (steps / 2 / squashed.abs().max()) + steps / 2) * (2 / steps) - 1


class QuantizedWeights(nn.Module):
    """Trains a layer's float weights while it computes with their quantized values."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, bits: int) -> None:
        super().__init__()
        self.layer, self.bits = layer, bits

    def extra_repr(self) -> str:
        return f"bits={self.bits}"

    def forward(self, inputs: Tensor) -> Tensor:
        weights = {"weight": dorefa_weights(self.layer.weight, self.bits)}
        outputs: Tensor = torch.func.functional_call(self.layer, weights, inputs)
        return outputs


def replace_layers(model: nn.Module, change: Callable[[nn.Module], nn.Module]) -> nn.Module:
    """Put `change(layer)` in the place of each layer, innermost first."""
    for name, layer in model.named_children():
        setattr(model, name, replace_layers(layer, change))
    return change(model)


def weighted_layers(model: nn.Module) -> list[nn.Conv2d | nn.Linear]:
    return [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def quantize_weights(model: nn.Module, bits: int) -> None:
    """All but the first and last layer's, in place."""
    inner = set() if bits == FLOAT_BITS else set(weighted_layers(model)[1:-1])
    replace_layers(model, lambda layer: QuantizedWeights(layer, bits) if layer in inner else layer)


def quantize_activations(model: nn.Module, bits: int) -> None:
    """DoReFa's quantizer takes the place of each activation function but the last, which feeds the float head."""
    functions = [layer for layer in model.modules() if isinstance(layer, nn.ReLU | nn.ReLU6 | nn.SiLU | nn.GELU)]
    inner = set() if bits == FLOAT_BITS else set(functions[:-1])
    replace_layers(model, lambda layer: activation(bits) if layer in inner else layer)


def settle_weights(model: nn.Module) -> nn.Module:
    """After training, keep only the quantized weights, in ordinary layers. The function stays the same."""

    def settled(layer: nn.Module) -> nn.Module:
        if not isinstance(layer, QuantizedWeights):
            return layer
        layer.layer.weight.data = dorefa_weights(layer.layer.weight.data, layer.bits)
        return layer.layer

    return replace_layers(model, settled)
