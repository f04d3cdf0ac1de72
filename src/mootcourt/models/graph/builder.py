"""Builds a graph by running each operator once on trial batches, which settles all arithmetic on shapes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

import torch
from torch import Tensor, nn

from mootcourt.models.graph.module import Constant, Graph, Size, Slot, Step
from mootcourt.models.graph.operators import ELEMENTWISE, OPERATORS
from mootcourt.models.quantizers import Quantizer

_SIZE_TYPES = (torch.int32, torch.int64)
_AFTER_THE_SCORES = ("Reshape", "Flatten", "Squeeze", "quantize", "dequantize", "cast")
_serials = count()


class NoGraphError(Exception):
    """The file runs, but cannot be lowered. The message says why."""


@dataclass(eq=False)
class Value:
    samples: list[Tensor]  # one for each trial batch, or one for all
    live: bool = False  # whether it is computed each time that the graph runs; its samples then only show its shape
    operator: str | nn.Module = ""
    inputs: Sequence["Value | None"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    serial: int = field(default_factory=lambda: next(_serials))

    @property
    def shape(self) -> torch.Size:
        return self.samples[0].shape

    @property
    def tensor(self) -> Tensor:
        if self.live:
            raise NoGraphError("it computes weights or settings from the image")
        return self.samples[0]

    @property
    def source(self) -> "Value":
        assert self.inputs[0]
        return self.inputs[0]

    def plain(self, trial: int) -> Any:
        """As a running graph passes it: single numbers and sizes are not tensors."""
        sample = self.samples[trial % len(self.samples)]
        is_plain = not self.live and sample.ndim <= (sample.dtype in _SIZE_TYPES)
        return sample.tolist() if is_plain else sample


def constant(values: Any) -> Value:
    tensor = torch.as_tensor(values)
    return Value([tensor.float() if tensor.is_floating_point() else tensor])


class Builder:
    def __init__(self, shape: Sequence[int], batch: int | None) -> None:
        """`batch` is the size that the file insists on, if any."""
        self._fixed, self._trials = batch, [batch] if batch else [2, 3]
        self.input = Value([torch.zeros(size, *shape) for size in self._trials], live=True)

    def apply(self, name: str, *inputs: Value | None, **attributes: Any) -> Value:
        given = [each for each in inputs if each]
        if name == "Shape" or not any(each.live for each in given):
            samples = [
                OPERATORS[name](*(each and each.samples[trial % len(each.samples)] for each in inputs), **attributes)
                for trial in range(max(len(each.samples) for each in given))
            ]
            first, last = samples[0], samples[-1]
            if first is last or torch.equal(first, last):
                return Value([first])
            if first.dtype in _SIZE_TYPES and first.ndim <= 1 and first.shape == last.shape:
                return Value(samples)
        return self._simpler(name, inputs, attributes) or self._live(name, inputs, attributes)

    def _simpler(self, name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> Value | None:
        if name == "Transpose" and inputs[0].operator == "Transpose" and "perm" in attributes:
            order = [_order(inputs[0])[axis] for axis in attributes["perm"]]
            return inputs[0].source if order == sorted(order) else self.apply(name, inputs[0].source, perm=order)
        if (
            name == "Sub"
            and inputs[0].operator == "Add"
            and inputs[0].inputs[1] is inputs[1]
            and inputs[0].shape == inputs[0].source.shape
        ):
            return cast(Value, inputs[0].source)
        if name == "Mul":
            for x, gate in (inputs, inputs[::-1]):
                if gate.operator == "Sigmoid" and gate.source is x:
                    return self.apply("Swish", x)
                if gate.operator == "HardSigmoid" and gate.source is x and _is_hard_swish(**gate.attributes):
                    return self.apply("HardSwish", x)
        if name in ELEMENTWISE:
            return self._before_transpose(inputs, lambda *moved: self.apply(name, *moved, **attributes))
        return None

    def _before_transpose(self, inputs: Sequence[Value | None], work: Callable[..., Value]) -> Value | None:
        """Channels-last files transpose around each convolution. With the steps between moved, those pairs cancel."""
        turned = next((each for each in inputs if each and each.operator == "Transpose"), None)
        if not turned or len(turned.shape) != 4 or any(each and len(each.shape) > 4 for each in inputs):
            return None
        order, moved = _order(turned), []
        for each in inputs:
            if each and 0 < len(each.shape) < 4:
                each = self.apply("Unsqueeze", each, axes=[*range(4 - len(each.shape))])
            if each and each.shape:
                each = self.apply("Transpose", each, perm=[order.index(axis) for axis in range(4)])
            moved.append(each)
        if any(each and each.operator == "Transpose" for each in moved):
            return None
        return self.apply("Transpose", work(*moved), perm=order)

    @torch.no_grad()
    def _live(self, operator: str | nn.Module, inputs: Sequence[Value | None], attributes: dict[str, Any]) -> Value:
        function = OPERATORS[operator] if isinstance(operator, str) else operator
        samples = []
        for trial in range(len(self._trials)):
            made = function(*(each and each.plain(trial) for each in inputs), **attributes)
            samples.append(made.new_zeros(()).expand(made.shape))
        if operator == "Reshape" and self._fixed and made.ndim:  # Such a file spells out its batch size.
            inputs = [inputs[0], constant([-1, *made.shape[1:]])]
        return Value(samples, True, operator, inputs, attributes)

    def layer(self, layer: nn.Module, x: Value, weight: Tensor | None, bias: Tensor | None) -> Value:
        for name, values in (("weight", weight), ("bias", bias)):
            layer.register_parameter(name, None if values is None else nn.Parameter(values.float().contiguous()))
        return self._live(layer.eval(), [x], {})

    def convolve(
        self, x: Value, weight: Tensor, bias: Tensor | None, *, strides: Any, pads: Any, dilations: Any, group: int
    ) -> Value:
        if pads[:2] != pads[2:]:
            x, pads = self.apply("Pad", x, pads=pads, axes=[2, 3]), [0] * 4
        outputs, inputs, height, width = weight.shape
        layer = nn.Conv2d(inputs * group, outputs, (height, width), strides, pads[:2], dilations, group, device="meta")
        return self.layer(layer, x, weight, bias)

    def dense(self, x: Value, weight: Tensor, bias: Tensor | None) -> Value:
        return self.layer(nn.Linear(weight.shape[1], len(weight), device="meta"), x, weight, bias)

    def cast(self, x: Value, to: torch.dtype) -> Value:
        """Floats of every width are one type here, and small whole numbers stay floats, which carry gradients."""
        held = x.samples[0].dtype
        if held == to or (to.is_floating_point and held.is_floating_point):
            return x
        stays_float = x.live and held.is_floating_point and to != torch.bool
        name = "float32" if to.is_floating_point else str(to).removeprefix("torch.")
        return self.apply("cast", x, to=name, stays_float=stays_float)

    def rounded(self, x: Value, scale: float, zero: float, lowest: int, highest: int) -> Value:
        """Quantized and back. The range is a little wide, so that a value at its very end still has a gradient."""
        quantizer = Quantizer((lowest - zero - 0.25) * scale, (highest - zero + 0.25) * scale, 1 / scale)

        def work(each: Value) -> Value:
            return self._live(quantizer, [each], {})

        return self._before_transpose([x], work) or work(x)

    def finish(self, output: Value) -> Graph:
        scores = _before_softmax(output)
        needed, pending = {scores}, [scores]
        while pending:
            fresh = {each for each in pending.pop().inputs if each and each.live} - needed
            needed |= fresh
            pending += fresh
        ordered = sorted(needed | {self.input}, key=lambda value: value.serial)
        slots, layers = {value: Slot(at) for at, value in enumerate(ordered)}, []
        constants: dict[str, Tensor] = {}

        def argument(value: Value | None) -> Any:
            if value is None or value.live:
                return value and slots[value]
            if not isinstance(value.plain(0), Tensor):
                return self._sizes(value.plain(0), value.plain(1))
            constants[name := f"constant{len(constants)}"] = value.tensor.contiguous()
            return Constant(name)

        steps = []
        for value in ordered[1:]:
            if not isinstance(value.operator, str):
                layers.append(value.operator)
            operator = value.operator if isinstance(value.operator, str) else len(layers) - 1
            steps.append(Step(operator, [*map(argument, value.inputs)], value.attributes))
        graph = Graph(steps, layers, constants).eval()
        graph.gives_logits = scores is not output
        if self._fixed and not self._takes_any_batch(graph, self._fixed):
            graph.batch = self._fixed
        return graph

    def _sizes(self, first: Any, second: Any) -> Any:
        if isinstance(first, list):
            return [*map(self._sizes, first, second)]
        if not isinstance(first, int) or first == second:
            return first
        return Size(first - (second - first) * self._trials[0], second - first)

    @torch.no_grad()
    def _takes_any_batch(self, graph: Graph, size: int) -> bool:
        inputs = torch.rand(2 * size, *self.input.shape[1:], generator=torch.Generator().manual_seed(0))
        apart = torch.cat([graph(batch).reshape(size, -1) for batch in inputs.split(size)])
        try:
            together = graph(inputs).reshape(apart.shape)
        except (RuntimeError, IndexError):
            return False
        return bool((together - apart).norm() <= 0.1 * (apart[:size] - apart[size:]).norm() + 1e-5 * apart.norm())


def _order(transposed: Value) -> list[int]:
    return list(transposed.attributes.get("perm") or reversed(range(len(transposed.shape))))


def _is_hard_swish(alpha: float = 0.2, beta: float = 0.5) -> bool:
    return math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5


def _before_softmax(output: Value) -> Value:
    """Probabilities saturate, and int8 ones are mostly zero, so gradients start from the logits."""
    scores = last = output
    while True:
        if last.operator in ("Softmax", "ArgMax") or (last.operator == "Sigmoid" and last.shape[1:].numel() == 1):
            scores = last.source
        elif last.operator not in _AFTER_THE_SCORES and not isinstance(last.operator, Quantizer):
            return scores
        last = last.source
