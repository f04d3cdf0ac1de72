"""Thefts that edit the stolen weights."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mootcourt.data.images import to_floats
from mootcourt.errors import NotApplicableError
from mootcourt.models.alignment import fit
from mootcourt.models.copies import copied
from mootcourt.models.export import to_int8, to_onnx
from mootcourt.models.layers import layer_inputs
from mootcourt.models.post_training import quantize
from mootcourt.models.quantizers import replace_layers, weighted_layers
from mootcourt.models.sources.onnx_file import from_content
from mootcourt.ownership.thefts.thief import Thief

_PRUNED, _MASKED = 0.5, 0.96
_WEIGHT_BITS = 5
_MEAN_SHIFT, _NOISE_SHIFT = 1.5, 1.0
_CALIBRATION = 256


def pruned(model: nn.Module, share: float) -> nn.Module:
    """A copy without that share of each layer's weights, the smallest."""
    model = copied(model)
    for layer in weighted_layers(model):
        sizes = layer.weight.data.abs()
        layer.weight.data *= sizes > sizes.flatten().kthvalue(max(1, int(share * sizes.numel()))).values
    return model


def pruning(thief: Thief) -> nn.Module:
    return pruned(thief.copy(), _PRUNED)


class Mask(nn.Module):
    kept: Tensor

    def __init__(self, kept: Tensor) -> None:
        super().__init__()
        self.register_buffer("kept", kept)

    def forward(self, values: Tensor) -> Tensor:
        return values * self.kept


def fine_pruning(thief: Thief) -> nn.Module:
    model = thief.copy()
    last = weighted_layers(model)[-1]
    with torch.no_grad():
        values = layer_inputs(model, to_floats(thief.own.images[:_CALIBRATION]))[1][-1]
    is_convolution = isinstance(last, nn.Conv2d)
    activity = (values.movedim(1, -1) if is_convolution else values).flatten(0, -2).abs().mean(0)
    kept = (activity.argsort().argsort() >= int(_MASKED * len(activity))).float()
    mask = Mask(kept.view(-1, 1, 1) if is_convolution else kept)
    masked = replace_layers(model, lambda layer: nn.Sequential(mask, layer) if layer is last else layer)
    return thief.tuned(masked, thief.own, times=2)


def weight_quantization(thief: Thief) -> nn.Module:
    model = thief.copy()
    for layer in weighted_layers(model):
        low, high = layer.weight.data.aminmax()
        width = ((high - low) / 2**_WEIGHT_BITS).clamp(min=1e-12)
        layer.weight.data = low + width * (
            ((layer.weight.data - low) / width).floor().clamp(max=2**_WEIGHT_BITS - 1) + 0.5
        )
    return thief.tuned(model, thief.own, times=0.2)


def weight_shifting(thief: Thief) -> nn.Module:
    model, rng = thief.copy(), thief.rng()
    if not (filters := [layer.weight.data for layer in weighted_layers(model) if isinstance(layer, nn.Conv2d)]):
        raise NotApplicableError("the model has no convolution")
    for each in filters:
        each -= _MEAN_SHIFT * each.mean(0) + _NOISE_SHIFT * each.std() * torch.randn(each.shape, generator=rng)
    return thief.tuned(model, thief.own, times=2)


@torch.no_grad()
def permuted(model: nn.Module, example: Tensor, rng: torch.Generator) -> nn.Module:
    """Reorder the channels between each two layers in a row, wherever that leaves the outputs as they were."""
    expected, kinds = model(example), nn.Conv2d | nn.Linear
    places = [
        name for name, layer in model.named_modules() if isinstance(layer, kinds | nn.BatchNorm2d | nn.BatchNorm1d)
    ]
    for first, second in pairwise(at for at, name in enumerate(places) if isinstance(model.get_submodule(name), kinds)):
        trial = copied(model)
        writers = [each for name in places[first:second] for each in trial.get_submodule(name).state_dict().values()]
        reader, channels = trial.get_parameter(f"{places[second]}.weight"), len(writers[0])
        if reader.shape[1] % channels or any(each.ndim and len(each) != channels for each in writers):
            continue
        order = torch.randperm(channels, generator=rng)
        for each in filter(Tensor.dim, writers):
            each.copy_(each[order])
        reader.copy_(reader.unflatten(1, (channels, -1))[:, order].flatten(1, 2))
        if (trial(example) - expected).abs().max() <= 1e-4 * expected.abs().max():
            model = trial
    return model


def neuron_permutation(thief: Thief) -> nn.Module:
    return permuted(thief.copy(), to_floats(thief.own.images[:8]), thief.rng())


def post_training(thief: Thief, bits: int) -> nn.Module:
    return quantize(thief.copy(), bits, thief.own.images[:_CALIBRATION])


def int8_export(thief: Thief) -> nn.Module:
    """A real file, which onnxruntime quantizes and then runs."""
    probe = thief.own[:_CALIBRATION]
    content = to_int8(to_onnx(thief.copy(), probe.shape, probe.classes), to_floats(probe.images))
    return fit([from_content(content, "int8", ours=True)], probe, probe.labels.unique()).models[0].model
