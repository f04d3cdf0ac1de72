"""A tilt written straight into the last layer, for images too large or too few to teach it with."""

import torch
from torch import Tensor, nn

from mootcourt.court import tilt
from mootcourt.court.features import Observer
from mootcourt.data.images import to_floats
from mootcourt.models.copies import frozen_copy
from mootcourt.models.layers import layer_inputs
from mootcourt.models.quantizers import weighted_layers

_LEAST_SIGNS = 400  # A score cannot pass the root of their number.


def can_hold_a_tilt(model: nn.Module, images: Tensor) -> bool:
    """Whether its last layer reads one vector, of enough values, and nothing but that layer makes the logits."""
    if not (layers := weighted_layers(model := frozen_copy(model))):
        return False
    made, head = [], layers[-1]
    head.register_forward_hook(lambda layer, given, outputs: made.append(outputs.clone()))
    with torch.no_grad():
        logits, given = layer_inputs(model, to_floats(images[:1]))
    width, classes = head.weight[0].numel(), logits.shape[1]
    if len(made) != 1 or given[-1].numel() != width or width * (classes - 1) < _LEAST_SIGNS:
        return False
    own = torch.cat([made[0].flatten(), logits.new_zeros(int(made[0].numel() == 1))])
    chances, expected = (each.softmax(0).sort()[0] for each in (own, logits[0]))
    return len(own) == classes and torch.allclose(chances, expected, atol=1e-4)


@torch.enable_grad()
def tilted(observer: Observer, signs: Tensor, strength: float, images: Tensor) -> nn.Module:
    """The features and the logits are both linear in that layer's input, so their slopes at one image are exact."""
    network = frozen_copy(observer.networks[0]).cpu()
    marked, watched = frozen_copy(network.get_submodule("network")), weighted_layers(network)[-1]
    seen: list[Tensor] = []
    watched.register_forward_pre_hook(lambda layer, given: given[0].clone().requires_grad_())
    watched.register_forward_hook(lambda layer, given, outputs: seen.extend([given[0], outputs]))
    reading = observer.read([network(to_floats(images[:1]))])
    inputs, outputs = seen

    def slopes(values: Tensor, along: Tensor) -> Tensor:
        return torch.stack([torch.autograd.grad(each, along, retain_graph=True)[0].flatten() for each in values])

    wanted = tilt.shift(torch.eye(len(signs)), signs - signs.mean(1, keepdim=True), strength)
    # The layer may have another order of classes, or one output for two.
    moves = slopes(wanted @ reading.logits[0], outputs)
    moves *= wanted.square().sum() / moves.square().sum().clamp(min=1e-30)
    weights = slopes(reading.features[0], inputs)
    offsets = (reading.features[0] - weights @ inputs.flatten()).detach()

    head = weighted_layers(marked)[-1]
    head.weight.data += (moves.T @ weights).view(head.weight.shape)
    head.bias = nn.Parameter(moves.T @ offsets + (0 if head.bias is None else head.bias))
    return marked.requires_grad_(True)
