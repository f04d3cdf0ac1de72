"""Copies of any module, which leave the original as it was."""

import copy
from collections import OrderedDict
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

M = TypeVar("M", bound=nn.Module)


class _Detaching(TorchFunctionMode):
    """Torch will not copy a computed tensor, such as a pruned weight or the features that a model kept."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and not arguments[0].is_leaf:
            return arguments[0].detach().clone()
        return function(*arguments, **(keywords or {}))


def copied(model: M, *, share_weights: bool = False) -> M:
    made: dict[int, object] = {}
    for layer in model.modules():
        for part in (*layer.parameters(recurse=False), *vars(layer).values()):
            if share_weights and type(part) is nn.Parameter:
                made[id(part)] = nn.Parameter(part.detach(), part.requires_grad)
            elif type(part) in (OrderedDict, set) and not part:  # A layer's empty lists of hooks are slow to copy.
                made[id(part)] = type(part)()
    with _Detaching():
        return copy.deepcopy(model, made)


def frozen_copy(model: nn.Module) -> nn.Module:
    return _frozen(copied(model))


def frozen_view(model: nn.Module) -> nn.Module:
    """The same, on the weights' own memory. Its weights may be cast, moved or replaced, but not written to."""
    return _frozen(copied(model, share_weights=True))


def moved(model: M, device: str | torch.device) -> M:
    """In place. Unlike `to`, it takes along tensors that are plain attributes, as a mean and a deviation often are."""
    for layer in model.to(device).modules():
        vars(layer).update({name: part.to(device) for name, part in vars(layer).items() if isinstance(part, Tensor)})
    return model


def _frozen(model: nn.Module) -> nn.Module:
    for weight in model.parameters():  # TorchScript has no `requires_grad_`, and its copied weights are not leaves.
        (weight if weight.is_leaf else weight.detach_()).requires_grad_(False)
    return model.eval()
