"""A frozen copy of a model that computes the same function in fewer passes over memory."""

import operator
from collections.abc import Callable
from functools import cache, partial
from typing import cast

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mootcourt.data.images import to_floats
from mootcourt.engine.fusing import fuse, supports
from mootcourt.engine.settings import Engine
from mootcourt.engine.tracing import Shapes, trace
from mootcourt.models.copies import frozen_view, moved

_RELUS = (functional.relu, torch.relu, "relu")


def quietly(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """A traced model prints its source when a call fails, and the trial expects some calls to."""
    return model.forward if isinstance(model, fx.GraphModule) else model


def fold(model: nn.Module, example: Tensor, *, fused: bool = False) -> nn.Module:
    """Fold batch norm into convolutions, work in place where that is safe and, if `fused`, use oneDNN's fused kernels.

    A model that cannot be traced, or whose rewritten form disagrees with it on `example`, is only frozen.
    """
    plain = moved(frozen_view(model), example.device)
    try:
        traced, shapes = trace(frozen_view(plain), example)
        # Another size of batch may take another path, and tracing loses a model's own backward pass or `no_grad`.
        (logits, slope), (_, traced_slope) = (_both_ways(each, example[-1:]) for each in (plain, traced))
        if not _agree(traced_slope, slope):
            return plain
        for node in list(traced.graph.nodes):
            _simplify(traced, node, shapes)
        if fused:
            fuse(traced, shapes)
        traced.delete_all_unused_submodules()
        traced.recompile()
        if _agree(_both_ways(traced.requires_grad_(False), example[-1:])[0], logits):
            return traced
    except Exception:  # Tracing runs the user's code on stand-ins, which can fail in any way.
        pass
    return fold(model, example) if fused else plain


def _agree(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).abs().max() <= 1e-2 * expected.abs().max())


@torch.enable_grad()
def _both_ways(model: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
    """Raises if a step in place overwrote what the gradient needs."""
    inputs = image.detach().requires_grad_()
    logits = quietly(model)(inputs.clone())
    weights = torch.linspace(1, 2, logits.numel()).view_as(logits).to(logits)  # Probabilities' plain sum has no slope.
    return logits.detach(), torch.autograd.grad(logits, inputs, weights)[0]


class Folded:
    """A model with its rewritten forms, so that a trial's candidates and the attack after it share the work."""

    def __init__(self, model: nn.Module, images: Tensor, device: str) -> None:
        self.model = model
        self._form = cache(partial(fold, model, to_floats(images[:2].to(device))))
        self._copies: dict[tuple[str, bool], nn.Module] = {}

    @classmethod
    def of(cls, model: "nn.Module | Folded", images: Tensor, device: str) -> "Folded":
        return model if isinstance(model, Folded) else cls(model, images, device)

    def copy_for(self, engine: Engine) -> nn.Module:
        if (kind := (engine.precision, engine.channels_last)) not in self._copies:
            fused = engine.device == "cpu" and engine.channels_last and supports(engine.dtype)
            self._copies[kind] = in_layout(frozen_view(self._form(fused=fused)).to(engine.dtype), engine)
        return self._copies[kind]


def in_layout(model: nn.Module, engine: Engine) -> nn.Module:
    for weight in model.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=engine.layout)
    return model


def _simplify(traced: fx.GraphModule, node: fx.Node, shapes: Shapes) -> None:
    if not node.args or not isinstance(source := node.args[0], fx.Node):
        return
    if node.target is operator.add and _is_fresh(traced, other := node.args[1]) and not _is_fresh(traced, source):
        node.args, source = node.args[::-1], cast(fx.Node, other)  # A sum goes in place in its first term.
    layer, feeder = _layer(traced, node), _layer(traced, source)
    disposable = _is_fresh(traced, source)
    if type(layer) is nn.Identity:
        _bypass(node, source)
    elif type(layer) is nn.BatchNorm2d and type(feeder) is nn.Conv2d and disposable and layer.track_running_stats:
        # A new name leaves other uses of a shared convolution alone.
        source.target = f"folded_{source.name}"
        traced.add_submodule(source.target, fuse_conv_bn_eval(feeder, layer))
        _bypass(node, source)
    elif disposable and (type(layer) is nn.ReLU or (layer is None and node.target in _RELUS)):
        _become(node, torch.relu_, source)
    elif disposable and node.target is operator.add and shapes[source] == shapes[node]:
        _become(node, operator.iadd, *node.args)
    elif node.op == "call_method" and node.target == "view":  # The usual way to flatten, which channels-last breaks.
        node.target = "reshape"
    elif node.target is operator.getitem and len(shapes[source]) == 4 and (steps := _subsampling(node.args[1])):
        # A slice's gradient comes back channels-first and slows every layer before it. A pool's keeps the layout.
        _become(node, functional.avg_pool2d, source, 1, steps)


def _is_fresh(traced: fx.GraphModule, value: object) -> bool:
    """Only a new tensor with no other reader, and which no gradient needs, may be overwritten."""
    if not isinstance(value, fx.Node) or len(value.users) != 1:
        return False
    return type(_layer(traced, value)) in (nn.Conv2d, nn.Linear, nn.BatchNorm2d) or value.target in (
        operator.add,
        operator.iadd,
    )


def _layer(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def _subsampling(index: object) -> tuple[int, int] | None:
    """The steps of an index of the form `[:, :, ::a, ::b]`."""
    match index:
        case (
            slice(start=None, stop=None, step=None),
            slice(start=None, stop=None, step=None),
            slice(start=None, stop=None, step=int(down)),
            slice(start=None, stop=None, step=int(across)),
        ):
            return down, across
    return None


def _bypass(node: fx.Node, source: fx.Node) -> None:
    node.replace_all_uses_with(source)
    node.graph.erase_node(node)


def _become(node: fx.Node, function: fx.node.Target, *arguments: fx.node.Argument) -> None:
    node.op, node.target, node.args, node.kwargs = "call_function", function, arguments, {}
