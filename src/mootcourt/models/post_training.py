"""Post-training quantization of any model's convolutions and linear layers, with straight-through gradients."""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mootcourt.data.images import to_floats
from mootcourt.errors import InputError
from mootcourt.models.copies import copied
from mootcourt.models.quantizers import Quantizer, replace_layers, weighted_layers

BITS = range(2, 9)


def quantize(model: nn.Module, bits: int, calibration: Tensor) -> nn.Module:
    """A copy with weights quantized for each output channel, and each layer's input over its range on `calibration`.

    The first layer's input stays as it is, since images have 8 bits already.
    """
    if bits not in BITS:
        raise InputError(f"post-training quantization takes 2 to 8 bits, not {bits}")
    model = _with_norms_folded(copied(model).eval(), to_floats(calibration[:2]))
    ranges = _input_ranges(model, calibration)
    if not ranges:
        raise InputError("the model has no Conv2d or Linear layer to quantize")
    first = next(iter(ranges))

    def quantized(layer: nn.Module) -> nn.Module:
        if layer not in ranges or not isinstance(layer, nn.Conv2d | nn.Linear):
            return layer
        peaks = layer.weight.data.abs().amax(tuple(range(1, layer.weight.ndim)), keepdim=True)
        weight_scale = torch.where(peaks > 0, peaks / (2 ** (bits - 1) - 1), 1)
        layer.weight.data = (layer.weight.data / weight_scale).round() * weight_scale
        if layer is first:
            return layer
        low, high = ranges[layer]
        steps = 2**bits - 1
        scale = (high - low) / steps or 1.0
        zero = round(-low / scale)
        if layer.bias is not None:  # A bias is an int32 in units of the two scales' product.
            unit = scale * weight_scale.flatten()
            layer.bias.data = torch.where(peaks.flatten() > 0, (layer.bias.data / unit).round() * unit, layer.bias.data)
        return nn.Sequential(Quantizer(-zero * scale, (steps - zero) * scale, 1 / scale), layer)

    return replace_layers(model, quantized).eval()


@torch.enable_grad()
def _with_norms_folded(model: nn.Module, example: Tensor) -> nn.Module:
    """Fold each batch norm that is the only reader of a convolution. Watching a pass finds them in any model."""
    calls: dict[nn.Module, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    watched = [layer for layer in model.modules() if type(layer) in (nn.Conv2d, nn.BatchNorm2d)]
    hooks = [
        layer.register_forward_hook(lambda layer, given, made: calls[layer].append((given[0], made)))
        for layer in watched
    ]
    logits = model(example.clone().requires_grad_().clone())
    for hook in hooks:
        hook.remove()

    readers = _reader_counts(logits)
    once = {layer: seen[0] for layer, seen in calls.items() if len(seen) == 1}
    makers = {id(made): layer for layer, (_, made) in once.items() if isinstance(layer, nn.Conv2d)}
    folded: dict[nn.Module, nn.Module] = {}
    for norm, (given, _) in once.items():
        is_norm = isinstance(norm, nn.BatchNorm2d) and norm.track_running_stats
        # A version above zero means that something changed the convolution's output in place on the way.
        if is_norm and id(given) in makers and readers[given.grad_fn] == 1 and given._version == 0:
            assert isinstance(norm, nn.BatchNorm2d)
            folded |= {makers[id(given)]: fuse_conv_bn_eval(makers[id(given)], norm), norm: nn.Identity()}
    return replace_layers(model, lambda layer: folded.get(layer, layer))


def _reader_counts(output: Tensor) -> dict[object, int]:
    """How many operations read each result in the autograd graph behind `output`."""
    counts: dict[object, int] = defaultdict(int)
    pending = [output.grad_fn] if output.grad_fn else []
    while pending:
        for source, _ in pending.pop().next_functions:
            counts[source] += 1
            if source is not None and counts[source] == 1:
                pending.append(source)
    return counts


@torch.no_grad()
def _input_ranges(model: nn.Module, calibration: Tensor) -> dict[nn.Module, tuple[float, float]]:
    """In the order in which the layers run, and widened to hold zero."""
    ranges: dict[nn.Module, tuple[float, float]] = {}

    def widen(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        low, high = ranges.get(layer, (0.0, 0.0))
        ranges[layer] = min(low, float(given[0].min())), max(high, float(given[0].max()))

    hooks = [layer.register_forward_pre_hook(widen) for layer in weighted_layers(model)]
    for batch in calibration.split(64):
        model(to_floats(batch).clone())
    for hook in hooks:
        hook.remove()
    return ranges
